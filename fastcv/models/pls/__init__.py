"""Partial least squares. docs/pls.md has the mathematics."""
