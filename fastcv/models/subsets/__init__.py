"""The solvers of column subsets that several families share."""
