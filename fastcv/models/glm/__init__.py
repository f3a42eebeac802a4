"""Logistic regression, as a loss of the cascade. docs/logistic.md has the mathematics."""
