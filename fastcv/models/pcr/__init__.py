"""Principal component regression. docs/methods/pcr.md has the mathematics."""
