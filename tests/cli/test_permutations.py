import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def study(cli):
    """Writes study.csv, where each subject has one diagnosis and both phases."""
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(20), 4)
    is_ill = subjects % 2
    is_late = np.arange(80) % 2
    table = {
        "subject": subjects,
        "marker": rng.standard_normal(80) + 4 * is_ill,
        "level": rng.standard_normal(80) + 4 * is_late,
        "diagnosis": np.where(is_ill, "ill", "well"),
        "phase": np.where(is_late, "late", "early"),
    }
    pd.DataFrame(table).to_csv("study.csv", index=False)
    return "run study.csv --group subject --cv 4 --permutations 19"


@pytest.mark.parametrize(("label", "permute"), [("diagnosis", "groups"), ("phase", "rows")])
def test_whole_groups_are_permuted_where_none_has_two_labels(cli, study, label, permute):
    (result,) = cli(f"{study} --label {label} --json --out results")["results"]
    assert result["permutation_test"]["permute"] == permute
    assert result["permutation_test"]["p_value"] == 0.05
    (summary,) = Path("results").glob("*/summary.json")
    assert f'"permute": "{permute}"' in json.dumps(json.loads(summary.read_text()))
    printed = cli(f"{study} --label {label} --out results")
    assert ("permutations of whole groups" in printed) == (permute == "groups")
