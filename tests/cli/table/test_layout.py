import numpy as np
import pytest

X = np.array([[1.5, 20, 3], [2.5, 31, 4], [0.5, 27, 9], [4.5, 22, 1]] * 3)
KINDS = ["u", "v"] * 6


def lines(form):
    return "".join(form.format(*row, kind) + "\n" for row, kind in zip(X, KINDS, strict=True))


@pytest.mark.parametrize("header", ["", "a b c\tkind\n", "a\tb\tc\tkind\n", "# a b c\tkind\n"])
@pytest.mark.parametrize(
    "form", ["{} {} {}\t{}", '{}   {}  {}\t"{}"', "{}\t{} {} {}", "{} {}\t\t{}\t{}"]
)
def test_numbers_are_split_at_spaces_as_well_as_at_a_tab(read, header, form):
    data = read(header + lines(form))
    np.testing.assert_array_equal(data.X, X)
    assert data.classes.tolist() == KINDS


def test_quoted_names_and_gaps_do_not_hide_the_spaces(read):
    data = read(lines('{} {} {}\t"the {} car"').replace("20.0", "?"), missing="impute")
    np.testing.assert_array_equal(data.X, np.where(X == 20, np.nan, X))
    assert data.classes[0] == "the u car"


def test_a_short_line_is_an_error_and_no_reason_to_split_at_the_tab(read):
    with pytest.raises(ValueError, match="line 13 has 3 cells"):
        read(lines("{} {} {}\t{}") + "1.5 2.5\tu\n")


def test_a_tab_that_is_sometimes_doubled_is_one_separator(read):
    np.testing.assert_array_equal(read(lines("{}\t{}\t{}\t{}").replace("\t31", "\t\t31")).X, X)


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("", "New York"),
        ("", "5 mg"),
        ("", "12 Main St"),
        ("", "5 Jan 2024"),
        ("note\ta\tb\tc\tkind\n", "120 80"),
        ("Trial 7\nnote\ta\tb\tc\tkind\n", "+44 20 7946 0958"),
    ],
)
def test_a_cell_between_tabs_may_hold_spaces(read, header, cell):
    data = read(header + lines(cell + "\t{}\t{}\t{}\t{}"), ignore=["1"])
    np.testing.assert_array_equal(data.X, X)
    assert data.ids.iloc[0, 0] == cell


def test_an_empty_cell_between_tabs_is_missing(read):
    text = lines("{}\t{}\t{}\t{}").replace("27.0", "").replace("v\n", "v\t\n", 4)
    np.testing.assert_array_equal(read(text, missing="impute").X, np.where(X == 27, np.nan, X))
