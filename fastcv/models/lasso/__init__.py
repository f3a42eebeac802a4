"""Linear models that are solved on an active set. docs/methods/lasso.md has the mathematics."""
