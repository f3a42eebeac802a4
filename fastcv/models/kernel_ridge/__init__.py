"""Kernel ridge regression. docs/kernel-methods.md has the mathematics."""
