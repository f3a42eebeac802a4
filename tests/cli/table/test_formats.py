import csv
import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

HEAD = "@relation r\n@attribute x real\n@attribute k {C,H,G}\n@attribute y {no,yes}\n@data\n"
ROWS = "1.5,C,no\n0,H,yes\n3,G,no\n0,C,no\n"
X = [[1.5, 1, 0, 0], [0, 0, 0, 1], [3, 0, 1, 0], [0, 1, 0, 0]]


def with_column(kind, cells):
    rows = (f"{cell},{row}\n" for cell, row in zip(cells, ROWS.split(), strict=True))
    return HEAD.replace("r\n", f"r\n@attribute more {kind}\n", 1) + "".join(rows)


ARFF = {
    "spaces in braces": HEAD.replace("{C,H,G}", "{ C , H , G }") + ROWS,
    "no space before braces": HEAD.replace("k {", "k{") + ROWS,
    "double quotes": HEAD.replace(" x ", ' "petal width" ') + ROWS,
    "all quoted": HEAD.replace("k {C,H,G}", "'k k' { 'C' , 'H' , 'G' }") + ROWS,
    "quotes in a later row": HEAD.replace("G", "'G, 5%'") + ROWS.replace("G", "'G, 5%'"),
    "uneven spaces": HEAD + "1.5,C, no\n0,  H,yes\n3 , G ,no\n0,C,no",
    "tabs": (HEAD.replace(" ", "\t") + ROWS.replace(",", "\t")).replace("\n", "\r\n"),
    "comments": (HEAD + "% it's\n" + ROWS).replace("\n", " % note, 'a'\n"),
    "integer with a fraction": HEAD.replace("real", "INTEGER [0,3]") + ROWS,
    "sparse": HEAD + "{0 1.5}\n{1 H, 2 yes}\n{0 3, 1 G}\n{}\n",
    "string": with_column("string", ["'a, b'", "é", "c", '"d e"']),
    "date": with_column("date", ["2024-01-02T03:04:05"] * 4),
    "date of digits": with_column('DATE "yyyyMMdd"', ["20240102"] * 4),
}


@pytest.mark.parametrize("form", ARFF)
def test_valid_arff_is_read_and_so_is_its_source(read, form):
    source = read(ARFF[form]).source()
    for data in (read(ARFF[form]), read(source.header + b"".join(source.records))):
        np.testing.assert_array_equal(data.X, X)
        assert data.classes.tolist() == ["no", "yes", "no", "no"]


@pytest.mark.parametrize("values", [["10-20-30", "10-20-40"] * 2, list("pqrs")])
def test_a_nominal_attribute_is_neither_a_date_nor_an_id(read, values):
    data = read(with_column("{" + ",".join(set(values)) + "}", values))
    assert data.X.shape[1] == 4 + len(set(values))


@pytest.mark.parametrize(
    "row", ["3,G,no,yes", "3,G,no,{100}", "3,G", "3,'5%',no", "x,G,no", "{7 1}"]
)
def test_a_bad_arff_row_is_named(read, row):
    with pytest.raises(ValueError, match=r"line 9\b"):
        read(HEAD + "% note\n" + ROWS.replace("3,G,no", row))


@pytest.mark.parametrize("kind", ["{" + "a," * 60, "{" + "a," * 60 + "b c}", "relational"])
def test_a_bad_arff_attribute_is_named(read, kind):
    with pytest.raises(ValueError, match=r"line 3\b"):
        read(HEAD.replace("{C,H,G}", kind) + ROWS)


def test_a_missing_arff_cell_is_placed(read):
    with pytest.raises(ValueError, match=r"line 9, column 2 \(k\)"):
        read(HEAD + "\n" + ROWS.replace("G", "?"))


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell in (cell for row in book.active for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(("last", "value"), [(4.625, 4.625), ("4,5", 4.5), ("n/a", np.nan)])
def test_a_typed_number_is_that_number(read, last, value):
    rows = [
        ["x", "pair", "y"],
        [1.125, "1,2", 0],
        [2.375, "2,3", 1],
        [3, "3,4", 0],
        [last, "1,2", 1],
    ]
    data = read(workbook(rows), ignore=["pair"], missing="impute")
    np.testing.assert_array_equal(data.X[:, 0], [1.125, 2.375, 3, value])


def test_a_sheets_cell_is_placed_by_its_row(read):
    rows = [[], ["x", "y"], [1.5, "a\nb"], [2.5, "c"], ["three", "c"], [4.5, "c"]]
    with pytest.raises(ValueError, match=r"row 5, column 1 \(x\) has 'three'"):
        read(workbook(rows))


def test_an_empty_workbook_has_no_rows(read):
    with pytest.raises(ValueError, match="no rows"):
        read(workbook([]))


@pytest.mark.parametrize("form", ["xlsx", "Parquet", "categorical"])
def test_copied_text_cannot_run_as_a_formula(read, form):
    rows = [["=note", "x", "y"], ["=1+1", -1.5, 0], ["@a\nb", 2.5, 1], [None, -3.5, 0]]
    frame = pd.DataFrame(rows[1:], columns=rows[0])
    frame = frame.astype({"=note": "category"}) if form == "categorical" else frame
    source = read(workbook(rows) if form == "xlsx" else frame.to_parquet(), ignore=["1"]).source()
    assert [next(csv.reader([line.decode()])) for line in (source.header, *source.records)] == [
        ["'=note", "x", "y"],
        ["'=1+1", "-1.5", "0"],
        ["'@a\nb", "2.5", "1"],
        ["", "-3.5", "0"],
    ]


def test_a_missing_reader_names_its_extra(read, monkeypatch):
    content = workbook([["x", "y"]])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ValueError, match="`xlsx` extra"):
        read(content)
