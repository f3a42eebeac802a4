import numpy as np
import pandas as pd
import pytest

RISING = 1000 + np.arange(40) ** 2


def table(name, values):
    n_rows = len(values)
    columns = {"x": np.arange(n_rows) % 7 / 2, name: values, "y": np.arange(n_rows) * 2 // n_rows}
    return pd.DataFrame(columns).to_csv(index=False)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", np.arange(10)),
        ("n", np.arange(1, 41)),
        ("Id", np.arange(1, 5)),
        *(
            (name, RISING)
            for name in ["ID", "patient_id", "PassengerId", "siteID", "USERID", "Sample No."]
        ),
        ("id", RISING[::-1]),
        ("id", np.r_[RISING, RISING[:5]]),
    ],
)
def test_a_numeric_id_is_left_out_unless_it_is_kept(read, name, values):
    data = read(table(name, values))
    assert (data.X.shape[1], data.numeric_ids) == (1, [2])
    assert data.ids[name].tolist() == list(map(str, values))
    assert f"{name} (--keep 2" in data.notices[0]
    kept = read(table(name, values), keep=[name])
    assert (kept.X[:, 1].tolist(), kept.notices) == (values.tolist(), [])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, RISING) for name in ["income", "lipid", "ACID", "Paid", "width", "samples"]),
        ("year", np.arange(1947, 1987)),
        ("pipe_id", RISING / 7),
    ],
)
def test_other_numbers_that_all_differ_are_features(read, name, values):
    data = read(table(name, values))
    assert (data.X[:, 1].tolist(), data.notices) == (values.tolist(), [])


@pytest.mark.parametrize(
    ("name", "values", "ignore"),
    [("n", np.arange(9), []), ("n", np.arange(40), ["x"]), ("patient_id", RISING.repeat(3), [])],
    ids=["few rows", "the only feature", "repeats"],
)
def test_an_id_in_doubt_stays_with_a_warning(read, name, values, ignore):
    data = read(table(name, values), ignore=ignore)
    assert data.X[:, -1].tolist() == values.tolist()
    assert f"look like ids: {name}." in data.notices[0]


def test_keeping_an_id_changes_no_rows(read):
    text = table("id", np.where(RISING == 1004, np.nan, RISING))
    assert read(text).X.shape == (40, 1)
    for keep in ([], ["id"]):
        assert read(text, missing="drop", keep=keep).rows.tolist() == [1, 2, *range(4, 41)]


@pytest.mark.parametrize(
    ("name", "values", "width"),
    [("date", 44 * RISING[:4], 1), ("when", ["1/2/2024", "3/2/2024"] * 2, 2), ("a", [*"pqrs"], 4)],
)
def test_dates_and_text_ids_can_be_kept_too(read, name, values, width):
    assert read(table(name, values)).X.shape[1] == 1
    assert read(table(name, values), keep=["2"]).X.shape[1] == 1 + width


@pytest.mark.parametrize("flags", [{"ignore": ["id"]}, {"group": "id"}, {"label": "id"}])
def test_a_kept_column_has_no_other_role(read, flags):
    with pytest.raises(ValueError, match="--keep makes id a feature"):
        read(table("id", RISING), keep=["id"], **flags)


@pytest.mark.parametrize(
    ("content", "flags", "names"),
    [
        ("id,age,sex,y\n7,30,m,0\n8,40,f,1\n9,50,f,1\n", {}, ["age", "sex=f", "sex=m"]),
        (
            "0,1.5,u\n1,2.5,v\n1,3.5,v\n",
            {"label": "1", "header": False},
            ["column 2", "column 3=u", "column 3=v"],
        ),
        ("x,x,y\n1.5,2,0\n2.5,4,1\n", {}, ["x (1)", "x (2)"]),
        ("k,y\nu,0\nv,\nw,1\nw,0\n", {"missing": "drop"}, ["k=u", "k=w"]),
        ("1 1:0.5 2:3\n-1 2:4\n", {}, ["feature 1", "feature 2"]),
        ("1 0:0.5 1:3\n-1 1:4\n", {}, ["feature 0", "feature 1"]),
    ],
    ids=["header", "no header", "repeated name", "dropped level", "libsvm", "libsvm from 0"],
)
def test_each_column_of_the_matrix_has_its_name_in_the_file(read, content, flags, names):
    data = read(content, **flags)
    assert [data.feature_name(column) for column in range(data.X.shape[1])] == names
