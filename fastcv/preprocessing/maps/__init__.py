"""Fitted steps as a small affine map for each fold. docs/pipelines.md has the mathematics."""
