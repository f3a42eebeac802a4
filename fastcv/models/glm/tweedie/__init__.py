"""Poisson, gamma and Tweedie regression. docs/methods/glm.md has the mathematics."""
