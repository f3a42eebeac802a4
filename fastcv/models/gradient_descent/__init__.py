"""Textbook gradient descent. docs/gradient-descent.md has the mathematics."""
