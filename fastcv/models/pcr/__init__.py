"""Principal component regression. docs/pcr.md has the mathematics."""
