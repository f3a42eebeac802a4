"""Cross-validates linear models with a smooth loss, proving each fold close to its optimum.

`routes.py` estimates the cost of each way to do that, and `ways.py` takes the one that was chosen.
The main way is the *cascade*, which starts every fold from one fit on all rows and tries ever
dearer methods on it. It begins at `path.solve_path`, and knows of a loss only what
`problem.GlmProblem` asks. docs/methods/logistic.md has the mathematics. The many windows of a
backtest take another way, which begins at `warm_starts.solve_path`.
"""
