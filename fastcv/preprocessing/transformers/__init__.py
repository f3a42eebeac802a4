"""One file for each transformer that fastcv knows. `base.py` says what such a file provides."""
