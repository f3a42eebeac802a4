"""Scores subsets of the columns of X, and selects features by those scores."""
