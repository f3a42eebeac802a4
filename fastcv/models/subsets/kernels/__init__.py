"""The inner loops of the solvers of column subsets."""
