"""Which rows each fold trains on and holds out."""
