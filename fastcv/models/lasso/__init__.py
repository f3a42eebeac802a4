"""Linear models that are solved on an active set. docs/lasso.md has the mathematics."""
