"""Nearest neighbours. docs/methods/neighbours.md has the mathematics."""
