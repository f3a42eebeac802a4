"""Linear and quadratic discriminant analysis. docs/methods/discriminant.md has the mathematics."""
