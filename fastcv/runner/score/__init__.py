"""Stores the held-out responses and scores them."""
