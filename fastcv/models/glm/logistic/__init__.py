"""Logistic regression, as two losses of the cascade."""
