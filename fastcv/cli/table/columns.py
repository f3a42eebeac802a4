"""Decides whether a column holds numbers or text, and reads its numbers.

Throughout, a column of strings is `codes` and `texts`, as `factorize_cells` gives them. `remedy`
ends an error's advice: it is what the user can do about a bad cell, short of correcting it.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from fastcv.arrays import FloatArray, IntArray
from fastcv.cli.table import spelling
from fastcv.cli.table.raw_table import RawTable, comma_list, holds_numbers
from fastcv.cli.table.text_columns import (
    FEW_VALUES,
    TYPO_SHARE,
    TextColumn,
    even_sample,
    factorize_cells,
    merge_spellings,
    read_categories,
    read_text,
    shortest_spelling,
)

Column = FloatArray | TextColumn
"""Numbers, (rows,), with NaN for a missing cell, or text."""

# A message quotes this many characters of a cell.
_LONGEST_QUOTE = 40
# Further header rows, such as one of units, are expected among this many first rows.
_MAX_EXTRA_HEADERS = 2


def read_column(
    table: RawTable, index: int, spellings: str | None, *, remedy: str, notices: list[str]
) -> Column:
    """Return a column as numbers or as text, whichever it mostly holds, and add to `notices`."""
    cells = table.frame[index]
    if cells.dtype == "category":
        return read_text(cells, spellings)
    column: Column
    if holds_numbers(cells):
        column = cells.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        column = _read_strings(table, index, spellings, remedy=remedy, notices=notices)
    if isinstance(column, TextColumn):
        return column
    is_infinite = np.isinf(column)
    if is_infinite.any():
        location = table.locate_cell(cells.index[is_infinite.argmax()], index)
        raise ValueError(f"{location} is infinite; correct it, or {remedy}")
    return column


def _read_strings(
    table: RawTable, index: int, spellings: str | None, *, remedy: str, notices: list[str]
) -> Column:
    """Return a column that has no numeric type as text, ids, categories or parsed numbers."""
    codes, texts = factorize_cells(table.frame[index])
    sample = [texts[code] for code in even_sample(codes[codes >= 0])]
    sample = [text for text in sample if not spelling.is_missing_number(text)]
    is_mostly_numbers = sum(map(spelling.looks_numeric, sample)) > len(sample) / 2
    if not is_mostly_numbers:
        column = merge_spellings(codes, texts, spellings)
        if column.unit and not column.holds_dates:
            raise ValueError(
                f"the numbers in {table.name(index)} carry the unit {column.unit!r}; move it to "
                f"the header, or {remedy}"
            )
        return column

    if _mixes_integers_and_codes(set(sample)):
        column = merge_spellings(codes, texts, spellings)
        if column.holds_ids:
            return column
    words = _words_among_few_numbers(table, index, codes, texts)
    if words:
        quoted = comma_list([repr(word) for word in words])
        notices.append(
            f"Read as categories: {table.name(index)}, which has {quoted} among a few numbers. If "
            "a word marks a missing cell, give it to --missing-value."
        )
        return read_categories(table, index, spellings)
    return _parse_numbers(table, index, codes, texts, remedy=remedy)


def _mixes_integers_and_codes(cells: set[str]) -> bool:
    """Return whether whole numbers stand among codes, as tickets do: 113803, A/5 21171."""
    # Numbers with the same unit count as one code, so that "5 kg" and "7 kg" make no ids.
    codes = {spelling.unit_of(cell) or cell for cell in cells if spelling.is_code(cell)}
    are_integers = all(cell.isdecimal() for cell in cells if spelling.looks_numeric(cell))
    return are_integers and len(codes) > max(1, TYPO_SHARE * len(cells))


def _words_among_few_numbers(
    table: RawTable, index: int, codes: IntArray, texts: list[str]
) -> list[str]:
    """Return the words among the numbers, if the column has a few values that all repeat.

    It then holds categories, such as 0, 1, 2 and "3+". For any other column, return no words.
    """
    used_codes, row_counts = np.unique(codes[codes >= 0], return_counts=True)
    counts: Counter[str] = Counter()
    for code, row_count in zip(used_codes, row_counts, strict=True):
        counts[spelling.comparison_key(shortest_spelling(texts[code], table.decimal))] += row_count
        if len(counts) > FEW_VALUES:
            return []
    if min(counts.values()) < 2:
        return []
    # The column's own name is no category, but a header that comes again.
    if spelling.comparison_key(table.name(index)) in counts:
        return []
    return [
        text
        for text in texts
        if not spelling.looks_numeric(text) and not spelling.is_missing_number(text)
    ]


def _parse_numbers(
    table: RawTable, index: int, codes: IntArray, texts: list[str], *, remedy: str
) -> FloatArray:
    """Return each row's number, (rows,). A column of percentages is divided by 100."""
    is_missing = [spelling.is_missing_number(text) for text in texts]
    are_percentages = all(
        missing or text.endswith("%") for text, missing in zip(texts, is_missing, strict=True)
    )
    digits = texts
    if are_percentages:
        digits = [text.rstrip("% ") for text in texts]
    # Both arrays get a last entry for the code -1.
    values = np.array([*(spelling.parse_number(text, table.decimal) for text in digits), np.nan])
    is_bad_text = np.isnan(values) & ~np.array([*is_missing, True])
    is_bad_row = is_bad_text[codes]
    if is_bad_row.any():
        row = int(is_bad_row.argmax())
        raise _not_a_number(table, index, row=row, text=texts[codes[row]], remedy=remedy)
    if are_percentages:
        return values[codes] / 100
    return values[codes]


def _not_a_number(table: RawTable, index: int, *, row: int, text: str, remedy: str) -> ValueError:
    """Return the error for `text` that stands among numbers, at this position in the frame."""
    record = table.frame.index[row]
    quoted = repr(text[:_LONGEST_QUOTE])
    if row < _MAX_EXTRA_HEADERS:
        has_number = any(spelling.looks_numeric(str(cell)) for cell in table.frame.iloc[row])
        if not has_number:
            return ValueError(
                f"{table.locate_record(record)} has {quoted} and no number, like a second header "
                "row; delete the rows between the names and the data"
            )
    expected = "a number"
    if spelling.looks_numeric(text):
        expected += f" of the form 1234{table.decimal}5"
    return ValueError(
        f"{table.locate_cell(record, index)} has {quoted} where {expected} is expected; correct "
        f"it, give it to --missing-value, read the column as categories with --categorical "
        f"{index + 1}, or {remedy}"
    )
