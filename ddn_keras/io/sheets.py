"""Reads CSV, TSV, Parquet and xlsx files as people save them, a block of rows at a time."""

import csv
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
from pyarrow import compute

from ddn_keras.io import cells, text_files

WORKBOOKS = (".xlsx", ".xls")
SUMMARIES: dict[str, Callable[[np.ndarray], float]] = {
    r"(grand )?(totals?|sum)\b": np.nansum,
    r"(average|avg|mean)\b": np.nanmean,
    r"median\b": np.nanmedian,
    r"min(imum)?\b": np.nanmin,
    r"max(imum)?\b": np.nanmax,
    r"count\b": len,
}


def read_blocks(
    path: Path, encoding: str | None = None, may_be_empty: bool = False, keep_empty_rows: bool = False
) -> Iterator[pd.DataFrame]:
    """The table under its header, indexed by row from 1. Cells of text files and workbooks stay text.

    With `keep_empty_rows`, a row of empty cells stays unless it is at the end, so that answers stay in step.
    """
    suffix, count = path.suffix.lower(), 0
    try:
        if suffix == ".parquet":
            blocks = _read_parquet(path)
        else:
            raw = _read_workbook(path) if suffix in WORKBOOKS else text_files.read_cells(path, encoding)
            blocks = _under_header(raw, path, keep_empty_rows)
        for block in blocks:
            if len(block):
                block.index = pd.RangeIndex(count + 1, count + 1 + len(block), name="data row")
                count += len(block)
                yield block
    except UnicodeError as error:
        raise ValueError(f"Cannot read the text of {path}: name its encoding, as in `--encoding cp1251`.") from error
    except (csv.Error, pyarrow.ArrowInvalid, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {path}: {str(error).splitlines()[0]}") from error
    if count == 0 and not may_be_empty:
        raise ValueError(f"{path} has no rows of data.")


def read_table(path: Path, encoding: str | None = None) -> pd.DataFrame:
    return pd.concat(read_blocks(path, encoding))


def name_key(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def find_columns(wanted: Iterable[str], table: pd.DataFrame) -> list[str]:
    """The table's own names for `wanted`, whatever their case and spacing."""
    found = []
    for name in wanted:
        matches = [name] if name in table.columns else [own for own in table if name_key(own) == name_key(name)]
        if len(matches) != 1:
            raise ValueError(f"The file has no column {name!r}. Its columns are: {', '.join(table.columns)}.")
        found += matches
    return found


def read_numbers(names: list[str], table: pd.DataFrame, decimal: str | None, complete: bool = True) -> pd.DataFrame:
    """Columns that must hold numbers, such as targets and weights."""
    own_names = find_columns(names, table)
    kinds = {name: cells.Kind("number", cells.kind_of(table[name].head(200)).unit) for name in own_names}
    values = cells.parse(table, kinds, decimal)
    for name, column in values.items():
        if complete and column.isna().any():
            raise ValueError(f"Column {name!r} has no value in {cells.name_row(column, column.isna().argmax())}.")
    return values.set_axis(names, axis=1)


def without_summaries(table: pd.DataFrame, targets: list[str], decimal: str | None) -> pd.DataFrame:
    """Drops last rows that are labelled as a total, an average or the like, if their `targets` are indeed that."""
    footer = table.tail(min(len(SUMMARIES), len(table) - 1)).astype(str)
    formulas = []  # from the last row up
    for _, row in footer[::-1].iterrows():
        matches = [formula for label, formula in SUMMARIES.items() if row.str.match(label, case=False).any()]
        if not matches:
            break
        formulas.append(matches[0])
    values = read_numbers(targets, table, decimal, complete=False).to_numpy() if formulas else np.empty((0, 0))
    for count in range(len(formulas), 0, -1):
        expected = [[formula(column) for column in values[:-count].T] for formula in formulas[:count]]
        if np.allclose(values[: -count - 1 : -1], expected, rtol=5e-3, atol=0):  # sheets show rounded figures
            return table.iloc[:-count]
    return table


def _read_parquet(path: Path) -> Iterator[pd.DataFrame]:
    def exact_type(kind: pyarrow.DataType) -> pd.ArrowDtype | None:
        """NumPy has no missing integer, and its floats would change a long id."""
        return pd.ArrowDtype(kind) if pyarrow.types.is_integer(kind) else None

    with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        decimals = {field.name for field in file.schema_arrow if pyarrow.types.is_decimal(field.type)}
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        for batch in file.iter_batches(text_files.block_rows(len(names)), columns=names):
            block = batch.to_pandas(ignore_metadata=True, date_as_object=False, types_mapper=exact_type)
            yield block.astype(dict.fromkeys(decimals, float))


def _read_workbook(path: Path) -> Iterator[tuple[pyarrow.Table, str]]:
    """The first sheet that is not hidden."""
    with pd.ExcelFile(path) as file:
        if file.engine == "xlrd":
            visible = [sheet.name for sheet in file.book.sheets() if sheet.visibility == 0]
        else:
            visible = [sheet.title for sheet in file.book.worksheets if sheet.sheet_state == "visible"]
        first = visible[0] if visible else 0
        sheet = pd.read_excel(file, first, header=None, dtype=str, keep_default_na=False).fillna("")
    yield pyarrow.table({str(i): pyarrow.array(text, "large_string") for i, text in sheet.items()}), ""


def _under_header(
    blocks: Iterable[tuple[pyarrow.Table, str]], path: Path, keep_empty_rows: bool
) -> Iterator[pd.DataFrame]:
    names: list[str | None] = []
    waiting = 0  # empty rows at the end of what has been read, which count only if a full one follows
    for raw, separator in blocks:
        columns = [_trimmed(column) for column in raw.columns]
        filled = sum((np.asarray(column.is_valid()) for column in columns), np.zeros(len(raw), int))
        rows = np.flatnonzero(filled)
        start = -1
        if not names and len(rows):
            # The header is the first row that is about as full as the rows around it: a title is not.
            first = rows[: text_files.HEAD_LINES]
            start = first[(filled[first] > filled[first].max() / 2).argmax()]
            names = _check_header([column[int(start)].as_py() for column in columns], path)
            rows, waiting = rows[rows > start], 0
        if not len(rows):
            waiting += len(raw) - start - 1
            continue
        if keep_empty_rows:
            rows, waiting = np.arange(start + 1 - waiting, rows[-1] + 1), len(raw) - rows[-1] - 1
        table = pyarrow.table(columns, raw.column_names).take(pyarrow.array(rows, mask=rows < 0))
        block = _named_columns(table, names, path).to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
        if separator == ";":  # the mark of a spreadsheet that writes decimal commas
            block.attrs["separator"] = separator
        yield block


def _trimmed(column: pyarrow.ChunkedArray) -> pyarrow.ChunkedArray:
    column = compute.utf8_trim_whitespace(column)
    is_empty = compute.equal(compute.binary_length(column), 0)
    return compute.if_else(is_empty, None, column) if compute.any(is_empty).as_py() else column


def _check_header(names: list[str | None], path: Path) -> list[str | None]:
    given = pd.Series(names).dropna()
    if given.duplicated().any():
        raise ValueError(f"{path} has more than one column named {given[given.duplicated()].iloc[0]!r}.")
    if pd.to_numeric(given, errors="coerce").notna().all():
        raise ValueError(f"{path} starts with a row of numbers. It needs a header row of column names.")
    return names


def _named_columns(table: pyarrow.Table, names: list[str | None], path: Path) -> pyarrow.Table:
    for name, column in list(zip(names, table.columns, strict=True))[1:]:  # a first one without a name is an index
        if name is None and column.null_count < len(column):
            row = table.filter(column.is_valid()).slice(0, 1).to_pylist()[0].values()
            raise ValueError(
                f"{path} has a cell under no column name, in the row {' | '.join(filter(None, row))[:80]!r}."
            )
    named = {name: column for name, column in zip(names, table.columns, strict=True) if name}
    repeats_header = np.ones(len(table), bool)  # as on each page of a printed report
    for name, column in named.items():
        repeats_header &= np.asarray(compute.equal(column, name).fill_null(False))
        if not repeats_header.any():
            return pyarrow.table(named)
    return pyarrow.table(named).filter(~repeats_header)
