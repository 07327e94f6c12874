"""What a cell means: the one reader of numbers, dates and labels, for frames and files alike."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow

MISSING = set("na n/a #n/a <na> n.a. nan nat null none nil missing ? - -- . – —".split())  # noqa: SIM905
BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
UNCLEAR = "?"  # the decimal mark of a file that could well have either
SAMPLE_CELLS = 2_000  # of a column, to see what it holds; all of its cells are then checked

CURRENCY = "[$€£¥]"
SPACES = " \xa0\u202f"
NUMBER_LIKE = rf"[-+−(]?{CURRENCY}? ?[-+−]?[\d.,][\d.,'’{SPACES}]*(?:[eE][-+]?\d+)?[{SPACES}]?[%$€£¥]?[-)]?"
WITH_UNIT = rf"^([-+−]?[\d.,]*\d)[{SPACES}]?([A-Za-zµ°][A-Za-z²³/]{{0,7}})$"
THOUSANDS_OR_DECIMALS = r"[-+]?[1-9]\d{0,2}(?:(?:,\d{3})+|(?:\.\d{3})+)"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
SPELLED_DATE = rf"(?:\d{{1,2}}[- ]{MONTH}[- ]|{MONTH} \d{{1,2}},? |{MONTH}[- ])\d{{4}}"
YEAR_AND_MONTH = r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])"
YEAR_LAST = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4})"
DATE_LIKE = rf"(?:\d{{1,4}}[-/.](?:\d{{1,2}}|{MONTH})[-/.]\d{{1,4}}|{SPELLED_DATE}|{YEAR_AND_MONTH})(?:[ T]\d.*)?"

NUMBER_TYPES = {"boolean", "complex", "decimal", "empty", "floating", "integer", "mixed-integer-float"}
DATE_TYPES = {"date", "datetime", "datetime64", "period"}


class Kind(NamedTuple):
    """What a column holds, and what its training cells showed of how that is written."""

    holds: Literal["number", "date", "category", "nothing"]
    unit: str = ""  # as in `3.5 kg`
    day_first: bool | None = None


class CellTypeError(TypeError, ValueError):
    """scikit-learn expects the first for a cell that holds a list, and the command reports the second."""


NUMBER = Kind("number")
CATEGORY = Kind("category")


def decimal_mark(table: pd.DataFrame) -> str | None:
    """`"."` or `","`, if the table's numbers show which. `1,234` and `1.234` show nothing."""
    seen = set()
    for _, cells in table.select_dtypes(["string", "object"]).items():
        text = _sample(_text(cells)).dropna().str.replace(WITH_UNIT, r"\1", regex=True)
        numbers = text[text.str.fullmatch(NUMBER_LIKE)]
        if len(numbers) > len(text) / 2 and not numbers.str.fullmatch(DATE_LIKE).any():
            numbers = numbers.str.replace(rf"{CURRENCY}|[%(){SPACES}]", "", regex=True)
            telling = numbers[~numbers.str.fullmatch(THOUSANDS_OR_DECIMALS)]
            seen |= {mark for mark in ".," if telling.str.contains(rf"\{mark}\d+(?:[eE][-+]?\d+)?$").any()}
        if "." in seen:
            return "."
    return "," if seen else UNCLEAR if table.attrs.get("separator") == ";" else None


def kind_of(column: pd.Series) -> Kind:
    values = pd.api.types.infer_dtype(column.dropna() if column.dtype == object else column)
    if values in NUMBER_TYPES or values.startswith("timedelta"):
        return NUMBER
    if values in DATE_TYPES:
        return Kind("date")
    if values == "categorical":
        return CATEGORY
    present = _without_missing(_text(column)).dropna()
    text = _sample(present)
    if text.empty:
        return NUMBER
    if text.str.fullmatch(DATE_LIKE).mean() > 0.5 and _some_are_dates(text):
        return Kind("date", day_first=_day_first(present))
    if _holds_numbers(text, text.str.fullmatch(NUMBER_LIKE) & text.str.contains(r"\d")):
        return NUMBER
    units = text.str.extract(WITH_UNIT)[1]
    if units.nunique() == 1 and units.notna().mean() > 0.9 and text.nunique() > 20:
        return Kind("number", unit=units.dropna().iloc[0])
    return CATEGORY


def parse(table: pd.DataFrame, kinds: Mapping[str, Kind], decimal: str | None = None) -> pd.DataFrame:
    """The columns of `kinds`, typed: numbers as float64, dates in UTC, and labels as categoricals of text."""
    columns = {}
    for name, kind in kinds.items():
        cells = table[name]
        if kind.holds == "number":
            columns[name] = _read_numbers(cells, kind.unit, decimal)
        elif kind.holds == "date":
            columns[name] = _read_dates(cells, kind.day_first).array
        else:
            columns[name] = read_labels(cells) if kind.holds == "category" else np.full(len(cells), np.nan)
    return pd.DataFrame(columns, table.index)


def read_labels(cells: pd.Series) -> pd.Categorical:
    """As text, with `""` for missing. 3 and 3.0 are one label: a missing value turns integers into floats."""
    _refuse_collections(cells)
    codes, values = pd.factorize(cells)
    whole = (int(value) if isinstance(value, float | np.floating) and value % 1 == 0 else value for value in values)
    merged, labels = pd.factorize(np.array([*(str(value).strip() for value in whole), ""], object))
    return pd.Categorical.from_codes(merged[codes], labels)


def name_row(cells: pd.Series, position: int) -> str:
    """A file's rows are named by their index, which `sheets` and `shards` give a name."""
    label = cells.index[position]
    if cells.index.names == ["file", "data row"]:
        return f"data row {label[1]} of {label[0]}"
    return f"data row {label}" if cells.index.name == "data row" else f"row {position} (counting from 0)"


def _refuse_collections(cells: pd.Series) -> None:
    if cells.dtype.kind == "O" and pd.api.types.infer_dtype(cells) in ("mixed", "mixed-integer", "unknown-array"):
        for position, cell in enumerate(cells):
            if pd.api.types.is_list_like(cell):
                raise CellTypeError(
                    f"Column {cells.name!r} holds a {type(cell).__name__} in {name_row(cells, position)}. "
                    "Each argument must be a string, a number or a date: spread it over columns, or leave it out."
                )


def _text(cells: pd.Series) -> pd.Series:
    _refuse_collections(cells)
    text = cells.astype("string[pyarrow]").str.strip()
    return text.mask(text == "")


def _without_missing(text: pd.Series) -> pd.Series:
    return text.mask(text.str.lower().isin(MISSING))


def _sample(cells: pd.Series) -> pd.Series:
    return cells.iloc[:: len(cells) // SAMPLE_CELLS + 1]


def _holds_numbers(text: pd.Series, is_number: pd.Series) -> bool:
    """Whether cells that are not numbers are strays, to be reported, or labels as in `0, 1, 2, 3+`."""
    is_code = text.str.fullmatch(r"0\d+").any() and text.duplicated().mean() > 0.2  # as 01234; not a time, as 0830
    is_version = text.str.fullmatch(r"\d+(?:\.\d+){2,}") & ~text.str.fullmatch(THOUSANDS_OR_DECIMALS)
    if (is_number & ~is_version).sum() <= len(text) / 2 or is_code:
        return False
    return bool((~is_number).sum() <= max(2, 0.01 * len(text)) or text[is_number].nunique() > 20)


def _read_numbers(cells: pd.Series, unit: str, decimal: str | None) -> np.ndarray:
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {cells.name!r}.")
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(float, na_value=np.nan)
    if isinstance(cells.dtype, pd.StringDtype) and decimal in (".", None) and (plain := _plain(cells)) is not None:
        return plain
    text = _without_missing(_text(cells))
    bare = text.str.lower().replace(BOOLEANS).str.removesuffix(unit.lower()).str.replace("−", "-")
    is_percent = bare.str.endswith("%").to_numpy(bool, na_value=False)
    bare = bare.str.replace(rf"[{SPACES}]*(?:{CURRENCY}|%$)[{SPACES}]*", "", regex=True).str.strip()
    bare = bare.str.replace(r"^\((\d.*)\)$", r"-\1", regex=True).str.replace(r"^(\d.*)-$", r"-\1", regex=True)
    bare = _with_decimal_point(bare, decimal)
    numbers = _plain(bare)
    if numbers is None:
        numbers = pd.to_numeric(bare, errors="coerce").to_numpy(float, na_value=np.nan)
    _refuse_strays(text, np.isnan(numbers), decimal)
    return np.where(is_percent, numbers / 100, numbers)


def _with_decimal_point(text: pd.Series, decimal: str | None) -> pd.Series:
    """Without thousands separators. A number that could be read two ways becomes missing."""
    if decimal == UNCLEAR:
        text = text.mask(text.str.fullmatch(THOUSANDS_OR_DECIMALS).fillna(False))
    mark, thousands = {".": (".", ","), ",": (",", ".")}.get(decimal or "", (".", ""))
    if not thousands:  # two commas, or a comma and then a point, can be read one way only
        grouped = text.str.fullmatch(r"[-+]?\d{1,3}(?:(?:,\d{3}){2,}|,\d{3}\.\d*)").fillna(False)
        text = text.mask(grouped, text.str.replace(",", ""))
    group = f"['’{SPACES}{thousands}]"
    grouped = text.str.fullmatch(rf"[-+]?\d{{1,3}}(?:{group}\d{{3}})+(?:{re.escape(mark)}\d*)?").fillna(False)
    text = text.mask(grouped, text.str.replace(group, "", regex=True))
    if mark == ",":
        text = text.mask(text.str.contains(".", regex=False).fillna(False)).str.replace(",", ".")
    return text


def _plain(text: pd.Series) -> np.ndarray | None:
    """Many times faster than `pd.to_numeric`, but all or nothing."""
    try:
        return pyarrow.array(text.array).cast("float64").to_numpy(zero_copy_only=False)
    except pyarrow.ArrowInvalid:
        return None


def _refuse_strays(text: pd.Series, unread: np.ndarray, decimal: str | None) -> None:
    for position in np.flatnonzero(unread & text.notna().to_numpy())[:1].tolist():
        cell = text.iloc[position]
        advice = "is not a number. Correct it, or if the column holds labels, make it categorical"
        if decimal not in (".", ",") and re.fullmatch(NUMBER_LIKE, cell):
            advice = "can be read two ways. Say which mark is the decimal one, with `--decimal ,` or `--decimal .`"
        raise ValueError(f"Column {text.name!r} holds {cell!r} in {name_row(text, position)}, which {advice}.")


def _some_are_dates(text: pd.Series) -> bool:
    """Unlike versions, such as 1.2.3."""
    return bool(text.str.contains(r"\d{4}|\d\d[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d|\d/\d+/\d\d|[A-Za-z]").any())


def _day_first(text: pd.Series) -> bool | None:
    """Of dates that end in the year: whether they show it. Nobody writes the month first with dots."""
    fields = text[text.str.match(YEAR_LAST).fillna(False)].drop_duplicates().str.extract(YEAR_LAST)
    if (fields[0].astype(int) > 12).any():
        return True
    if (fields[2].astype(int) > 12).any():
        return False
    return True if (fields[1] == ".").any() else None


def _read_dates(cells: pd.Series, day_first: bool | None) -> pd.Series:
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind == "M":
        return pd.to_datetime(cells, utc=True)
    text = _without_missing(_text(cells))
    if (shown := _day_first(text)) is not None:
        day_first = shown
    clear = text
    if day_first is not None:
        clear = text.str.replace(YEAR_LAST, r"\4-\3-\1" if day_first else r"\4-\1-\3", regex=True)
    clear = clear.where(clear.str.match(rf"\d{{4}}|{SPELLED_DATE}").fillna(False))
    dates = pd.to_datetime(clear, utc=True, format="mixed", errors="coerce")
    for position in np.flatnonzero(dates.isna() & text.notna())[:1].tolist():
        cell = text.iloc[position]
        is_ambiguous = day_first is None and re.match(YEAR_LAST, cell)
        cause = "could have the day or the month first. It needs to be" if is_ambiguous else "is not"
        raise ValueError(
            f"Column {cells.name!r} holds {cell!r} in {name_row(text, position)}, "
            f"which {cause} a date written like 2024-12-31."
        )
    return dates
