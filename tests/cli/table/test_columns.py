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
