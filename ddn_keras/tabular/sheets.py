"""Reads CSV, TSV, Parquet and xlsx files as people save them, a block of rows at a time."""

import csv
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import duckdb
import pandas as pd

BLOCK_ROWS = 51_200
HEADER_SEARCH_ROWS = 50
SPARE_COLUMNS = 4  # so that a row with a few cells too many is shown, not just counted


def read_blocks(path: Path) -> Iterator[pd.DataFrame]:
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
    except (csv.Error, duckdb.Error, zipfile.BadZipFile, pd.errors.ParserError) as error:
        raise ValueError(f"Cannot read {path}: {str(error).splitlines()[0]}") from error
    if count == 0:
        raise ValueError(f"{path} has no rows of data.")


def read_table(path: Path) -> pd.DataFrame:
    return pd.concat(read_blocks(path))


def find_columns(wanted: Iterable[str], table: pd.DataFrame) -> list[str]:
    """The table's own names for `wanted`, whatever their case and spacing."""

    def key(name: str) -> str:
        return " ".join(name.replace("_", " ").casefold().split())

    found = []
    for name in wanted:
        matches = [name] if name in table.columns else [column for column in table.columns if key(column) == key(name)]
        if len(matches) != 1:
            raise ValueError(f"The file has no column {name!r}. Its columns are: {', '.join(table.columns)}.")
        found += matches
    return found


def _read_parquet(path: Path) -> Iterator[pd.DataFrame]:
    literal = "".join(f"[{char}]" if char in "*?[" else char for char in str(path.resolve()))  # not a pattern
    with duckdb.connect() as connection:
        connection.execute("FROM read_parquet(?)", [literal])
        while len(block := connection.fetch_df_chunk(BLOCK_ROWS // duckdb.__standard_vector_size__)):
            yield block


def _read_text(path: Path) -> Iterator[pd.DataFrame]:
    """The separator is the one that splits most lines alike, the header included.

    DuckDB's sniffer is not used: under a title, it takes decimal commas for the separator.
    """
    with path.open(encoding="utf-8-sig", newline="") as stream:
        lines = list(islice(stream, HEADER_SEARCH_ROWS))
        widths = {mark: Counter(len(row) for row in csv.reader(lines, delimiter=mark) if row[1:]) for mark in "\t;|,"}
        separator = max(widths, key=lambda mark: max(widths[mark].values(), default=0))
        names = range(max(widths[separator], default=1) + SPARE_COLUMNS)
        stream.seek(0)
        yield from pd.read_csv(stream, sep=separator, names=names, dtype=str, na_filter=False, chunksize=BLOCK_ROWS)


def _under_header(blocks: Iterable[pd.DataFrame], path: Path) -> Iterator[pd.DataFrame]:
    """The header is the first row that is about as full as the rows around it: a title is not."""
    names = None
    for block in blocks:
        block = block.astype("string").apply(lambda cells: cells.str.strip()).replace("", None).dropna(how="all")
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
            cells = block[unnamed.notna().any(axis=1)].iloc[0].dropna()
            raise ValueError(f"{path} has a cell under no column name, in the row {' | '.join(cells)[:80]!r}.")
        block = block.loc[:, names.notna()].set_axis(list(names.dropna()), axis=1)
        yield block[~(block == list(block.columns)).fillna(False).all(axis=1)]  # a header repeated on each page
