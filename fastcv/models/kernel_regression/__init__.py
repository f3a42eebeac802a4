"""Nadaraya–Watson regression. docs/kernel-methods.md has the mathematics."""
