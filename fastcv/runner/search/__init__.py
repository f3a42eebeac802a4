"""Searches, nested searches and permutation tests: many cross-validations in one call."""
