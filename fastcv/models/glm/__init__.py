"""The cascade: folds of a linear model with a smooth loss, each proved close to its optimum.

It starts at `path.solve_path`, and knows of a loss only what `problem.GlmProblem` asks.
docs/methods/logistic.md has the mathematics.
"""
