"""Linear and quadratic discriminant analysis. docs/discriminant.md has the mathematics."""
