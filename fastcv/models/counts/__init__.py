"""Naive Bayes on counts. docs/methods/naive-bayes.md has the mathematics."""
