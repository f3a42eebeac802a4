"""Scores for all folds at once.

A metric's function takes a `HeldOut`, and returns one score for each of its folds, (folds,).
"""
