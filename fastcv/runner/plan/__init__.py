"""Reads the arguments, groups the candidates, lists the routes and chooses among them."""
