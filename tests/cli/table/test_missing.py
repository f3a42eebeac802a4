import io

import numpy as np
import pandas as pd
import pytest

VALUES = [4.5, 2.5, 7.5, 3.5, 6.5, 1.5]


def table(last):
    return pd.DataFrame({"x": [*VALUES, last, last], "k": [*"uv"] * 4, "y": [0, 1] * 4})


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"])
def test_a_spreadsheets_error_is_missing_in_csv_as_in_xlsx(read, error):
    frame = table(error).assign(k=[error, *"vuvuvuv"])
    frame.to_excel(book := io.BytesIO(), index=False, engine="openpyxl")
    for content in (frame.to_csv(index=False), book.getvalue()):
        assert read(content, missing="drop").rows.tolist() == [2, 3, 4, 5, 6]


def test_imputing_says_how_much_with_the_worst_column_first(read):
    frame = table(np.nan).assign(k=[None, *"vuvuvuv"], z=[0.5] + [np.nan] * 7)
    assert read(frame.to_csv(index=False), label="y", missing="impute").notices[1:] == [
        "Imputed inside each fold: 9 missing cells, in z (7, 87.5%), x (2, 25%).",
        "In no category (all zeros): 1 missing cell, in k (1, 12.5%).",
    ]


@pytest.mark.parametrize("label", ["x", "y"])
@pytest.mark.parametrize("value", ["-9999", "-999.9", "-99", "999", "9999999"])
def test_a_sentinel_gets_a_warning_until_it_is_declared(read, value, label):
    text = table(value).to_csv(index=False)
    assert read(text, label=label).notices[-1] == (
        f"Warning: {value} is read as a number in x (2 cells); if it marks a missing cell, give "
        f"--missing-value {value}."
    )
    data = read(text, label=label, missing_values=[value], missing="drop")
    assert data.notices[1:] == ["Dropped 2 rows with missing cells."]


@pytest.mark.parametrize("values", [[12, 80, 99, 45], [-99, -80, 30, 5], [5, 999, 99999.5, 7]])
def test_nines_near_the_other_values_get_no_warning(read, values):
    assert read(pd.DataFrame({"x": values, "y": 1}).to_csv(index=False)).notices == []


@pytest.mark.parametrize(
    ("content", "marker"),
    [
        (table("-9999.00").to_csv(index=False), "-9999"),
        (table(-999.9).to_csv(index=False, sep=";", decimal=","), "-999,9"),
        (table(-999.9).to_csv(index=False, sep=";", decimal=","), "-999.9"),
        (table(-999.9).astype({"x": "float32"}).to_parquet(), "-999.9"),
        (table(" Unknown").to_csv(index=False), "unknown"),
    ],
    ids=["zeros", "commas", "comma and point", "float32", "word"],
)
def test_a_declared_marker_is_missing_however_it_is_spelled(read, content, marker):
    data = read(content, missing_values=[marker], missing="impute")
    np.testing.assert_array_equal(data.X[:, 0], [*VALUES, np.nan, np.nan])


def test_a_marker_can_hold_for_some_columns_only(read):
    data = read(table(0).to_csv(index=False), missing_values=["1-2=0"], missing="drop")
    assert data.classes.tolist() == [0, 1] * 3


@pytest.mark.parametrize("kind", ["int64", "str", "category"])
def test_a_marker_is_no_group(read, kind):
    frame = table(0.5).assign(k=[1, 1, 2, 2, -9, 3, 3, -9]).astype({"k": kind})
    data = read(frame.to_parquet(), group="k", missing_values=["-9"], missing="impute")
    assert data.groups.tolist() == [*"112233"]
