"""Gaussian naive Bayes. docs/naive-bayes.md has the mathematics."""
