"""Gaussian naive Bayes. docs/methods/naive-bayes.md has the mathematics."""
