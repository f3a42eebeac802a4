import numpy as np
import pandas as pd
import pytest

GENES = pd.DataFrame({"gene": ["AA", "Aa", "aa"] * 4, "x": np.arange(12) / 7, "y": [0, 1] * 6})
ROLES = [{}, {"label": "gene"}, {"group": "gene"}]


def n_genes(data, role):
    return (
        len(set(data.classes if "label" in role else data.groups)) if role else data.X.shape[1] - 1
    )


@pytest.mark.parametrize("role", ROLES)
def test_several_common_spellings_need_a_choice(read, role):
    text = GENES.to_csv(index=False)
    with pytest.raises(ValueError, match=r"'AA' \(4\), 'Aa' \(4\), 'aa' \(4\).*keep.*merge"):
        read(text, **role)
    assert n_genes(read(text, spellings="keep", **role), role) == 3
    assert n_genes(read(text, spellings="merge", **role), role) == 1


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("spellings", [None, "merge"])
def test_declared_values_are_never_merged(read, role, spellings):
    header = (
        "@relation r\n@attribute gene {AA,Aa,aa}\n@attribute x real\n@attribute y real\n@data\n"
    )
    arff = header + GENES.to_csv(index=False, header=False)
    for content in (arff, GENES.astype({"gene": "category"}).to_parquet()):
        assert n_genes(read(content, spellings=spellings, **role), role) == 3


def test_a_rare_spelling_joins_the_common_one(read):
    labels = ["yes"] * 200 + ["Yes"] * 3 + ["no"] * 100
    data = read(pd.DataFrame({"x": 0.5, "y": labels}).to_csv(index=False))
    assert data.classes.tolist() == ["yes"] * 203 + ["no"] * 100
    assert "'yes' = 'Yes'" in data.notices[0]


def test_the_spellings_of_an_ignored_column_do_not_matter(read):
    assert read(GENES.to_csv(index=False), ignore=["gene"]).ids["gene"].tolist()[:2] == ["AA", "Aa"]


@pytest.mark.parametrize("positive", ["hid", "hId"])
def test_the_positive_class_is_the_one_spelled_alike(read, positive):
    data = read("x,y\n" + "0.5,hid\n1.5,hId\n" * 3, spellings="keep", positive=positive)
    assert data.positive == positive


@pytest.mark.parametrize("values", [["1", "1.0", "01"], ["NA", "EU", "?"], ["a b", "a  b", "ab"]])
def test_declared_classes_stay_as_they_are(read, values):
    frame = pd.DataFrame({"x": np.arange(6) / 7, "y": pd.Categorical(values * 2)})
    assert read(frame.to_parquet()).classes.tolist() == values * 2


@pytest.mark.parametrize("mark", ".,;")
def test_a_closing_mark_makes_no_class_of_its_own(read, mark):
    labels = ["well"] * 30 + ["ill"] * 10
    frame = pd.DataFrame({"x": 0.5, "y": ["well" + mark, *labels[1:]]})
    data = read(frame.to_csv(index=False))
    assert data.classes.tolist() == labels
    assert f"'well{mark}' = 'well'" in data.notices[0]


def test_marks_alone_stay_apart(read):
    assert read("x,y\n" + "0.5,.\n1.5,;\n" * 3).classes.tolist() == [".", ";"] * 3


def column_of(cells):
    return "k,x,y\n" + "".join(f"{cell},0.5,{i % 2}\n" for i, cell in enumerate(cells))


@pytest.mark.parametrize("values", [["0", "1", "2", "3+"], ["2", "4", "more"]])
def test_a_few_numbers_and_words_that_all_repeat_are_categories(read, values):
    data = read(column_of(values * 3))
    np.testing.assert_array_equal(data.X[:, :-1], np.tile(np.eye(len(values)), (3, 1)))
    assert f"Read as categories: k, which has {values[-1]!r}" in data.notices[0]
    assert read(column_of(values * 3), label="k").classes.tolist() == values * 3


@pytest.mark.parametrize(
    "cells",
    [
        [2, 4, 2, 4, "more"],
        [2, 4, 2, 4, 7, "more", "more"],
        [*range(20), "more"] * 2,
        [2, 4, 2, 4, "k"] * 2,
        [2.5, 4.5, 2.5, '"3,5"'] * 2,
    ],
    ids=["a lone word", "a lone number", "many values", "the header again", "another mark"],
)
def test_other_words_among_numbers_are_categories_only_on_request(read, cells):
    with pytest.raises(ValueError, match=r"where a number.*--missing-value.*--categorical 1"):
        read(column_of(cells))
    assert read(column_of(cells), categorical=["k"]).X.shape[1] == 1 + len(set(cells))


def test_a_dash_among_a_few_numbers_is_still_missing(read):
    data = read(column_of([2, 4, "-"] * 2), missing="impute")
    np.testing.assert_array_equal(data.X[:, 0], [2, 4, np.nan] * 2)


@pytest.mark.parametrize("other", ["7", "more"])
def test_equal_numbers_are_one_category(read, other):
    data = read(column_of(["1", "1.0", other, "?", "+1"]), categorical=["1"], missing="impute")
    assert data.X[:, :-1].tolist() == [[1, 0], [1, 0], [0, 1], [0, 0], [1, 0]]


@pytest.mark.parametrize("values", [[0.5, 1.5], range(100, 130)])
def test_a_categorical_label_is_no_quantity(read, values):
    data = read(column_of([*values] * 2), label="k", categorical=["k"])
    assert (data.continuous, data.classes.tolist()) == (False, [*map(str, values)] * 2)
