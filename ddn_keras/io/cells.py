"""Turns a file's cells of text into numbers, dates and labels, or says which cell it cannot read."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from ddn_keras.data.columns import is_number_column

MISSING = set("na n/a #n/a <na> n.a. nan nat null none nil missing ? - -- . – —".split())  # noqa: SIM905
BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
NUMBER_LIKE = r"[-+−(]?[$€£¥]? ?[-+−]?[\d.,][\d.,'’ " + "\xa0\u202f" + r"]*(?:[eE][-+]?\d+)? ?[%$€£¥]?[-)]?"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
SPELLED_DATE = rf"(?:\d{{1,2}}[- ]{MONTH}[- ]|{MONTH} \d{{1,2}},? )\d{{4}}"
DATE_LIKE = rf"(?:\d{{1,4}}[-/.](?:\d{{1,2}}|{MONTH})[-/.]\d{{1,4}}|{SPELLED_DATE})(?:[ T]\d.*)?"


def decimal_mark(table: pd.DataFrame) -> str | None:
    """`"."` or `","`, if the table's numbers show which. `1,234` and `1.234` show nothing."""
    seen = set()
    for _, cells in table.select_dtypes("string").items():
        cells = cells.dropna()
        numbers = cells[cells.str.fullmatch(NUMBER_LIKE)]
        if len(numbers) > len(cells) / 2 and not numbers.str.fullmatch(DATE_LIKE).any():
            telling = numbers[~numbers.str.fullmatch(r"[-+]?[1-9]\d{0,2}(?:(?:,\d{3})+|(?:\.\d{3})+)")]
            seen |= {mark for mark in ".," if telling.str.contains(rf"\{mark}\d+(?:[eE][-+]?\d+)?$").any()}
    return "." if "." in seen else "," if seen else None


def parse(table: pd.DataFrame, kinds: Mapping[str, str | None], decimal: str | None) -> pd.DataFrame:
    """The columns of `kinds`, each as a `"number"`, `"date"` or `"category"`, or for `None` as it looks."""
    return pd.DataFrame({name: _parse_column(table[name], kind, decimal) for name, kind in kinds.items()}, table.index)


def name_row(label: Any) -> str:
    """From the index of `sheets.read_blocks`, or of several files' blocks."""
    return f"data row {label[1]} of {label[0]}" if isinstance(label, tuple) else f"data row {label}"


def _parse_column(cells: pd.Series, kind: str | None, decimal: str | None) -> pd.Series:
    if not isinstance(cells.dtype, pd.StringDtype):  # Parquet has types of its own
        return cells.astype("category") if kind == "category" else cells
    if kind == "number" and decimal != "," and (plain := _plain_numbers(cells)) is not None:
        return plain
    lower = cells.str.lower()
    cells = cells.mask(lower.isin(MISSING))
    present = cells.dropna()
    if kind in (None, "number") and (lower.isin(BOOLEANS) | cells.isna()).all():
        return lower.map(BOOLEANS).astype(float)
    if kind is None and present.str.fullmatch(DATE_LIKE).mean() > 0.5:
        kind = "date"
    if kind == "date":
        unambiguous = cells.where(cells.str.match(rf"\d{{4}}[-/.]|{SPELLED_DATE}"))
        dates = pd.to_datetime(unambiguous, utc=True, format="mixed", errors="coerce")
        return _checked(cells, dates, "a date written like 2024-12-31")
    if kind == "number" or (kind is None and is_number_column(present, present.str.fullmatch(NUMBER_LIKE))):
        return _parse_numbers(cells, decimal)
    return cells.astype("category")


def _parse_numbers(cells: pd.Series, decimal: str | None) -> pd.Series:
    text, mark = cells.str.replace("−", "-"), decimal or "."
    group = "['’ \xa0\u202f" + {".": ",", ",": ".", None: ""}[decimal] + "]"
    grouped = text.str.fullmatch(rf"[-+]?\d{{1,3}}(?:{group}\d{{3}})+(?:{re.escape(mark)}\d*)?").fillna(False)
    text = text.mask(grouped, text.str.replace(group, "", regex=True)) if grouped.any() else text
    if mark == ",":
        text = text.mask(text.str.contains(".", regex=False).fillna(False)).str.replace(",", ".")
    hint = (
        ""
        if decimal or not cells.str.contains(",").any()
        else ". If a comma marks decimals pass `--decimal ,`, and if thousands `--decimal .`"
    )
    numbers = pd.to_numeric(text, errors="coerce") if (plain := _plain_numbers(text)) is None else plain
    return _checked(cells, numbers.astype(float), f"a plain number{hint}")


def _plain_numbers(text: pd.Series) -> pd.Series | None:
    """Many times faster than `pd.to_numeric`, but all or nothing."""
    try:
        return text.astype("float64[pyarrow]").astype(float)
    except ValueError:
        return None


def _checked(cells: pd.Series, parsed: pd.Series, expected: str) -> pd.Series:
    strays = cells[parsed.isna() & cells.notna()]
    if len(strays):
        raise ValueError(
            f"Column {cells.name!r} holds {strays.iloc[0]!r} in {name_row(strays.index[0])}, which is not {expected}."
        )
    return parsed
