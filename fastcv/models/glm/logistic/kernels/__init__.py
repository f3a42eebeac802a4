"""The kernels of the two losses."""
