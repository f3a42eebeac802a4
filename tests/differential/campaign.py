"""Runs a range of seeds, and reports on them."""

import argparse
import sys
from collections import Counter
from dataclasses import dataclass, field

from threadpoolctl import threadpool_limits

from tests.differential.case import make_case
from tests.differential.compare import check


@dataclass
class Tally:
    engines: Counter = field(default_factory=Counter)
    folds: Counter = field(default_factory=Counter)
    mismatches: list[str] = field(default_factory=list)

    @property
    def share_fast(self):
        return 1 - self.engines["refit"] / self.engines.total()

    def __str__(self):
        lines = [*self.mismatches, f"{self.engines.total()} cases, {self.share_fast:.1%} fast"]
        lines += [f"{count:8} {engine}" for engine, count in self.engines.most_common()]
        lines += ["Folds"]
        lines += [f"{count:8} {finding}" for finding, count in self.folds.most_common()]
        return "\n".join([*lines, f"{len(self.mismatches)} cases mismatch"])


def run_seeds(seeds):
    tally = Tally()
    for seed in seeds:
        case = make_case(seed)
        verdict = check(case)
        tally.engines[verdict.engine] += 1
        tally.folds += verdict.folds
        if verdict.mismatches:
            lines = [f"scripts/differential 1 {seed}", str(case), *verdict.mismatches]
            tally.mismatches.append("\n    ".join(lines))
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/differential", description=__doc__)
    parser.add_argument("cases", type=int, nargs="?", default=5000)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    given = parser.parse_args()
    if given.cases < 1 or given.first_seed < 0:
        parser.error("there must be at least one case, and seeds start at 0")
    with threadpool_limits(1):
        tally = run_seeds(range(given.first_seed, given.first_seed + given.cases))
    print(tally)
    sys.exit(bool(tally.mismatches))
