"""Naive Bayes on counts. docs/naive-bayes.md has the mathematics."""
