import numpy as np
import pandas as pd
import pytest

from fastcv.blocks import memory
from fastcv.cli.table import limits

WIDE = limits.MAX_COLUMNS + 1


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_line_may_be_as_long_as_the_limit_and_no_longer(read, monkeypatch, end):
    monkeypatch.setattr(limits, "LONGEST_LINE", 100)
    rows = ["id,x,y", *(f"i{i},{i}.5,{i % 2}" for i in range(400))]
    assert len(read(end.join([*rows, "a" * 96 + ",1,0", ""])).X) == 401
    with pytest.raises(ValueError, match="line 402 is longer than the limit"):
        read(end.join([*rows, "a" * 97 + ",1,0", ""]))


@pytest.mark.parametrize(
    "content",
    [
        *((sep.join("0" * WIDE) + "\n") * 3 for sep in ",\t; "),
        "@relation r\n"
        + "".join(f"@attribute a{i} real\n" for i in range(WIDE))
        + "@data\n{}\n{}\n",
    ],
    ids=["commas", "tabs", "semicolons", "spaces", "ARFF"],
)
def test_too_many_columns_are_refused(read, content):
    with pytest.raises(ValueError, match="100,001 columns, and the limit is 100,000"):
        read(content)


def test_the_limit_on_columns_holds_for_parquet(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_COLUMNS", 2)
    with pytest.raises(ValueError, match="3 columns, and the limit is 2"):
        read(pd.DataFrame(np.eye(3), columns=list("abc")).to_parquet())


def test_the_words_of_a_long_cell_are_not_columns(read):
    assert read(f"note,x,y\n{'a ' * WIDE},1.5,0\nb,2.5,1\nc,3.5,0\n").X.shape == (3, 1)


def repeating(n_values, n_rows):
    return "k,x,y\n" + "".join(f"k{i % n_values},0.5,{i % 2}\n" for i in range(n_rows))


def test_text_of_too_many_values_is_refused_as_a_feature_only(read):
    assert read(repeating(1000, 3000)).X.shape == (3000, 1001)
    with pytest.raises(ValueError, match=r"k has 1,001 values.*limit.*1,000.*--ignore or --group"):
        read(repeating(1001, 3003))
    assert len(set(read(repeating(1001, 3003), group="k").groups)) == 1001


def test_an_encoding_that_cannot_fit_is_refused(read, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e6)
    with pytest.raises(MemoryError, match="1,001 encoded columns"):
        read(repeating(1000, 10_000))
