"""Kernel ridge regression. docs/methods/kernel-methods.md has the mathematics."""
