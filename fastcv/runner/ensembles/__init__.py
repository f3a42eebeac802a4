"""Ensembles whose first rounds are a smaller ensemble, so that one fit serves every size.

A round adds one tree, or one for each class. Each library has a file, and `registry.py` lists them.
"""
