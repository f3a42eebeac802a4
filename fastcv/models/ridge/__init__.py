"""Ridge regression and least squares. docs/ridge.md has the mathematics."""
