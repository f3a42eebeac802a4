"""How fastcv's objects are pickled, and how earlier pickles are opened. See docs/stored-data.md."""
