"""Runs a route: an engine, and then the refits of whatever it leaves."""
