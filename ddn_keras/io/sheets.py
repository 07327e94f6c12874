"""Reads CSV, TSV, Parquet and xlsx files as people save them, a block of rows at a time."""

import csv
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet

from ddn_keras.io import cells

BLOCK_ROWS = 51_200
BLOCK_CELLS = 2_000_000
HEADER_SEARCH_ROWS = 50
SPARE_COLUMNS = 4  # so that a row with a few cells too many is shown, not just counted


def read_blocks(path: Path, may_be_empty: bool = False) -> Iterator[pd.DataFrame]:
    """The table under its header, without blank rows, indexed by row from 1. Cells of text files stay text."""
    suffix, count = path.suffix.lower(), 0
    try:
        if suffix in (".xlsx", ".xls"):
            blocks = _under_header([pd.read_excel(path, header=None, dtype=str, keep_default_na=False)], path)
        else:
            blocks = _read_parquet(path) if suffix == ".parquet" else _under_header(_read_text(path), path)
        for block in blocks:
            if len(block):
                yield block.set_axis(pd.RangeIndex(count + 1, count + 1 + len(block)))
                count += len(block)
    except UnicodeDecodeError as error:
        raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except (csv.Error, pyarrow.ArrowInvalid, zipfile.BadZipFile, pd.errors.ParserError) as error:
        raise ValueError(f"Cannot read {path}: {str(error).splitlines()[0]}") from error
    if count == 0 and not may_be_empty:
        raise ValueError(f"{path} has no rows of data.")


def read_table(path: Path) -> pd.DataFrame:
    return pd.concat(read_blocks(path))


def name_key(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def find_columns(wanted: Iterable[str], table: pd.DataFrame) -> list[str]:
    """The table's own names for `wanted`, whatever their case and spacing."""
    found = []
    for name in wanted:
        matches = (
            [name]
            if name in table.columns
            else [column for column in table.columns if name_key(column) == name_key(name)]
        )
        if len(matches) != 1:
            raise ValueError(f"The file has no column {name!r}. Its columns are: {', '.join(table.columns)}.")
        found += matches
    return found


def read_numbers(names: list[str], table: pd.DataFrame, decimal: str | None, complete: bool = True) -> pd.DataFrame:
    values = cells.parse(table, dict.fromkeys(find_columns(names, table), "number"), decimal)
    for name, column in values.items():
        if not pd.api.types.is_numeric_dtype(column):
            raise ValueError(f"Column {name!r} holds {column.dtype}, not numbers.")
        if complete and column.isna().any():
            raise ValueError(f"Column {name!r} has no value in {cells.name_row(column.isna().idxmax())}.")
    return values.set_axis(names, axis=1)


def without_total(table: pd.DataFrame, targets: list[str], decimal: str | None) -> pd.DataFrame:
    """Drops a last row that is labelled as a total, if its `targets` are indeed the sums of the others'."""
    if len(table) < 2 or not table.iloc[-1].astype(str).str.match(r"(?i)(grand )?(totals?|sum)\b").any():
        return table
    values = read_numbers(targets, table, decimal, complete=False)
    return table.iloc[:-1] if np.allclose(values.iloc[:-1].sum(), values.iloc[-1], rtol=1e-3, atol=0) else table


def _block_rows(num_columns: int) -> int:
    return min(BLOCK_ROWS, max(BLOCK_CELLS // num_columns, HEADER_SEARCH_ROWS))


def _read_parquet(path: Path) -> Iterator[pd.DataFrame]:
    with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        decimals = {field.name for field in file.schema_arrow if pyarrow.types.is_decimal(field.type)}
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        for batch in file.iter_batches(_block_rows(len(names)), columns=names):
            block = batch.to_pandas(ignore_metadata=True, date_as_object=False)
            yield block.astype(dict.fromkeys(decimals, float))


def _read_text(path: Path) -> Iterator[pd.DataFrame]:
    """The separator is the one that splits most lines alike, the header included.

    Stock sniffers are misled by a title above a table with decimal commas.
    """
    with path.open(encoding="utf-8-sig", newline="") as stream:
        lines = list(islice(stream, HEADER_SEARCH_ROWS))
        widths = {mark: Counter(len(row) for row in csv.reader(lines, delimiter=mark) if row[1:]) for mark in "\t;|,"}
        separator = max(widths, key=lambda mark: max(widths[mark].values(), default=0))
        names = range(max(widths[separator], default=1) + SPARE_COLUMNS)
        stream.seek(0)
        yield from pd.read_csv(
            stream, sep=separator, names=names, dtype=str, na_filter=False, chunksize=_block_rows(len(names))
        )


def _under_header(blocks: Iterable[pd.DataFrame], path: Path) -> Iterator[pd.DataFrame]:
    """The header is the first row that is about as full as the rows around it: a title is not."""
    names = None
    for block in blocks:
        block = block.astype("string").apply(lambda column: column.str.strip()).replace("", None).dropna(how="all")
        if names is None and len(block):
            filled = block.head(HEADER_SEARCH_ROWS).notna().sum(axis=1).to_numpy()
            start = int((filled > filled.max() / 2).argmax())
            names, block = block.iloc[start], block.iloc[start + 1 :]
            if names.dropna().duplicated().any():
                raise ValueError(
                    f"{path} has more than one column named {names[names.duplicated() & names.notna()].iloc[0]!r}."
                )
            if pd.to_numeric(names.dropna(), errors="coerce").notna().all():
                raise ValueError(f"{path} starts with a row of numbers. It needs a header row of column names.")
        if names is None:
            continue
        unnamed = block.loc[:, names.isna()].iloc[:, int(pd.isna(names.iloc[0])) :]  # a first one is a row index
        if unnamed.notna().any(axis=None):
            row = block[unnamed.notna().any(axis=1)].iloc[0].dropna()
            raise ValueError(f"{path} has a cell under no column name, in the row {' | '.join(row)[:80]!r}.")
        block = block.loc[:, names.notna()].set_axis(list(names.dropna()), axis=1)
        yield block[~(block == list(block.columns)).fillna(False).all(axis=1)]  # a header repeated on each page
