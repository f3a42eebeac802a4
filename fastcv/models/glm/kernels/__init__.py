"""The cascade's own kernels."""
