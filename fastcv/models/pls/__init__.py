"""Partial least squares. docs/methods/pls.md has the mathematics."""
