"""Ridge regression and least squares. docs/methods/ridge.md has the mathematics."""
