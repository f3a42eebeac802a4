"""Scores for all folds at once."""
