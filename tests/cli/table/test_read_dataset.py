import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

CLEAN = "a,b,kind,y\n1.5,2,u,no\n-0.25,1200,v,yes\n3,4,u,no\n7.5,5,v,yes\n8,6,u,yes\n"
X = [[1.5, 2, 1, 0], [-0.25, 1200, 0, 1], [3, 4, 1, 0], [7.5, 5, 0, 1], [8, 6, 1, 0]]
FRAME = pd.read_csv(io.StringIO(CLEAN))
ROWS = CLEAN.partition("\n")[2]
ARFF = "% c\n@relation r\n@attribute a real\n@attribute b real\n@attribute kind {u,v}\n"
ARFF += "@attribute y {no,yes}\n@data\n"


def workbook():
    FRAME.to_excel(buffer := io.BytesIO(), startrow=2, startcol=1, index=False, engine="openpyxl")
    return buffer.getvalue()


FORMS = {
    "clean": CLEAN,
    "no header": ROWS,
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": FRAME.to_string(index=False).replace("\n", "\n  \n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "title": "Trial 7, second visit\n\n" + CLEAN,
    "padded": "Trial,,,,\n,,,,\n" + CLEAN.replace("\n", ",\n") + ",,,,\n",
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "letter case": CLEAN.replace("6,u,yes", "6,U, YES "),
    "wide letters": CLEAN.replace("6,u,", "6,\uff55,"),
    "pandas index": FRAME.to_csv(),
    "R row names": FRAME.to_csv(sep=" ", index_label=False),
    "id and date": FRAME.assign(i=list("pqrst"), d="1/2/2024")[["i", "d", *FRAME]].to_csv(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "ARFF": ARFF + ROWS,
    "Parquet": FRAME.to_parquet(),
    "xlsx": workbook(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike_and_so_does_its_source(read, form):
    data = read(FORMS[form])
    source = data.source()
    for each in (data, read(source.header + b"".join(source.records))):
        np.testing.assert_array_equal(each.X, X)
        assert each.classes.tolist() == ["no", "yes", "no", "yes", "yes"]
        assert (each.positive, each.n_features, each.rows.tolist()) == ("yes", 3, [1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("", {}, "no rows"),
        (CLEAN.replace("\n3,", "\n\nthree,"), {}, r"line 5, column 1 \(a\) has 'three'"),
        (CLEAN.replace("\n3,4", "\n?,"), {}, "2 missing cells in 1 row.*line 4.*--missing drop"),
        (CLEAN.replace("\n3,", "\ninf,"), {}, "line 4.*infinite"),
        (CLEAN.replace("\n3,", "\n3,3,"), {}, "line 4 has 5 cells"),
        (CLEAN.replace("\n1.5,", "\n1,5,"), {}, "line 2 has 5 cells"),
        (CLEAN.replace("\n3,", "\n").replace(",", " "), {}, "line 4 has 3 cells"),
        (CLEAN.replace("6,u", '6,"u'), {}, "line 6 opens a quote"),
        (CLEAN + "Total,1,,\n", {}, "line 7 is a row of totals"),
        ("0,1,2\n5,3,1\n4,4,0\n", {}, "--header or --no-header"),
        ("a;y\n1,234;0\n12;1\n", {}, "decimals or thousands"),
        (CLEAN.replace("u", "é").encode("cp1252"), {}, "line 2.*--encoding"),
        (CLEAN, {"encoding": "nothing"}, "not a known encoding"),
        (CLEAN, {"label": "z"}, "from 1 to 4, or one of a, b, kind, y"),
        (CLEAN, {"label": "y", "ignore": ["3-4"]}, "y is the label"),
        (CLEAN, {"ignore": ["1-3"]}, "no feature"),
        (CLEAN, {"positive": "maybe"}, "one of no, yes"),
        (FORMS["gzip"][:30], {}, "as gzip"),
    ],
)
def test_a_mistake_names_its_cause(read, content, flags, message):
    with pytest.raises(ValueError, match=message):
        read(content, **flags)


@pytest.mark.parametrize("unit", [" cm", "kg", " °C", " µg/ml"])
@pytest.mark.parametrize(("n_rows", "n_values"), [(5, 5), (200, 30)])
@pytest.mark.parametrize("column", ["size", "y"])
def test_numbers_with_a_unit_are_neither_ids_nor_classes(read, column, n_rows, n_values, unit):
    frame = pd.DataFrame({"a": 0.5, "size": np.arange(n_rows) % n_values - 1.5, "y": 0.0})
    frame[column] = frame["size"].astype(str) + unit
    with pytest.raises(ValueError, match=f"in {column} carry the unit '{unit.strip()}'"):
        read(frame.to_csv(index=False))


def test_doses_stay_categories_and_file_names_stay_ids(read):
    data = read("file,dose,y\n1.jpg,5 mg,no\n2.jpg,10 mg,yes\n3.jpg,5 mg,yes\n")
    assert data.X.tolist() == [[0, 1], [1, 0], [0, 1]]


def test_missing_cells_are_dropped_or_left_to_impute(read):
    text = CLEAN.replace("1.5,2,u", "NA,2,?").replace("4,u,no", "4,u,")
    assert read(text, missing="drop").rows.tolist() == [2, 4, 5]
    data = read(text, missing="impute")
    np.testing.assert_array_equal(data.X[0], [np.nan, 2, 0, 0])
    assert (data.has_missing, data.rows.tolist()) == (True, [1, 2, 4, 5])


def test_ids_groups_and_records_keep_their_spelling(read):
    text = "id,note,g,x,y\r\n007,\"é\r\nb\",p,1,+1\r\n\r\n008,c,q,5,-1\r\n009,d,p,2,'1.0'"
    data = read(text.encode("cp1252"), ignore=["ID,2"], group="g", encoding="cp1252")
    assert data.ids["id"].tolist() == ["007", "008", "009"]
    assert (data.groups.tolist(), data.classes.tolist()) == (["p", "q", "p"], [1, -1, 1])
    assert data.source().records[::2] == [b'007,"\xe9\r\nb",p,1,+1\r\n', b"009,d,p,2,'1.0'\r\n"]


def test_libsvm_has_its_label_first(read):
    data = read("+1 1:0.5 3:2\n\n-1 2:1 \n")
    assert (data.X.tolist(), data.positive) == ([[0.5, 0, 2], [0, 1, 0]], 1)


@pytest.mark.parametrize("n_rows", [12, 900])
def test_numbers_among_codes_that_nearly_all_differ_are_ids(read, n_rows):
    tickets = [f"A/5 {21171 + i}" if i % 4 == 0 else str(113803 + i) for i in range(n_rows)]
    frame = pd.DataFrame(
        {"ticket": tickets, "x": np.arange(n_rows) / 7, "y": [0, 1] * (n_rows // 2)}
    )
    data = read(frame.to_csv(index=False))
    assert (data.ids["ticket"].tolist(), data.n_features) == (tickets, 1)


@pytest.mark.parametrize("slips", [["1O5"], ["1O5", "2l3"], ["unknown"] * 9, ["5 kg", "7 kg"] * 9])
def test_slips_among_whole_numbers_do_not_make_an_id(read, slips):
    cells = [*range(1000, 1300), *slips]
    with pytest.raises(ValueError, match=f"line 302.*'{slips[0]}' where a number"):
        read("income,y\n" + "".join(f"{x},{i % 2}\n" for i, x in enumerate(cells)))


def test_a_long_cell_is_read(read):
    note = "word, " * 50_000
    data = read(FRAME.assign(note=[note, *"pqrs"]).to_csv(index=False), label="y")
    np.testing.assert_array_equal(data.X, X)
    assert data.ids["note"][0] == note
    assert note.encode() in data.source().records[0]


@pytest.mark.parametrize("more", ["c,c,d,d\n,,,class\n", "cm,kg,,\n", ",,meta,class\nc,c,d,d\n"])
@pytest.mark.parametrize("label", ["y", "a"])
def test_further_header_rows_are_named_as_such(read, more, label):
    with pytest.raises(ValueError, match=r"line [23] .* second header row; delete"):
        read(f"a,b,kind,y\n{more}{ROWS}", label=label)


def test_a_bad_label_is_not_to_be_ignored(read):
    with pytest.raises(ValueError, match=r"'three'.*another --label$"):
        read(CLEAN.replace("\n3,", "\nthree,"), label="a")


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.tuples(*[st.floats(-1e30, 1e30)] * 3), min_size=2), st.sampled_from(",;\t "))
def test_numbers_read_back_exactly(read, rows, sep):
    data = read("\n".join(sep.join(map(str, row)) for row in ["abc", *rows]), label="b,c")
    np.testing.assert_array_equal(np.column_stack([data.X, data.numbers]), rows)
