"""Seeded choices."""

import numpy as np


class Dice(np.random.Generator):
    def __init__(self, seed):
        super().__init__(np.random.PCG64(seed))

    def pick(self, *options):
        return options[self.integers(len(options))]

    def chance(self, probability):
        return bool(self.random() < probability)

    def between(self, least, most):
        return int(self.integers(least, max(least, most) + 1))

    def power(self, least, most):
        """Ten to a power between these."""
        return float(10 ** self.uniform(least, most))
