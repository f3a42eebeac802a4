"""Poisson, gamma and Tweedie regression. docs/glm.md has the mathematics."""
