"""Nearest neighbours. docs/neighbours.md has the mathematics."""
