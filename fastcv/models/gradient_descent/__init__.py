"""Textbook gradient descent. docs/methods/gradient-descent.md has the mathematics."""
