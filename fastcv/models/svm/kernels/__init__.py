"""The dual of a support-vector machine, on a whole kernel matrix or on a working set."""
