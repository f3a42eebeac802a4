"""Zhou Zhihua, *Machine Learning*, exercise 3.4: what error do 10-fold and LOO estimate?

Run it with `python examples/textbook_exercise.py`.
docs/methods/gradient-descent.md explains the tables.
"""

from fastcv.cli.textbook import descent_on_iris, error_estimates

if __name__ == "__main__":
    print(error_estimates(), descent_on_iris(), sep="\n\n")
