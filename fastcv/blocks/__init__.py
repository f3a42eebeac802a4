"""Runs kernels over blocks of rows or folds: threads and progress."""
