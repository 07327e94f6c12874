"""Reads CSV, TSV, Parquet and xlsx files as people save them, a block of rows at a time."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import duckdb
import pandas as pd

BLOCK_VECTORS = 25  # of DuckDB's 2,048 rows
HEADER_SEARCH_ROWS = 50
# DuckDB finds the separator. It is told to drop no line, so that what counts as a title is decided in one place.
CSV_OPTIONS = """header=false, skip=0, comment='', quote='"', all_varchar=true, null_padding=true, parallel=false"""


def read_blocks(path: Path) -> Iterator[pd.DataFrame]:
    """The table under its header, without blank rows, indexed by row from 1. Cells of text files stay text."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    suffix, count = path.suffix.lower(), 0
    try:
        if suffix in (".xlsx", ".xls"):
            blocks = _under_header([pd.read_excel(path, header=None, dtype=str, keep_default_na=False)], path)
        elif suffix == ".parquet":
            blocks = _fetch("read_parquet(?)", path)
        else:
            blocks = _under_header(_fetch(f"read_csv(?, {CSV_OPTIONS})", path), path)
        for block in blocks:
            if len(block):
                yield block.set_axis(pd.RangeIndex(count + 1, count + 1 + len(block)))
                count += len(block)
    except (duckdb.Error, zipfile.BadZipFile) as error:
        cause = (
            'it is not UTF-8 text; save it as "CSV UTF-8"'
            if "utf-8" in str(error).lower() and "unicode" in str(error).lower()
            else str(error).splitlines()[0]
        )
        raise ValueError(f"Cannot read {path}: {cause}") from error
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


def _fetch(source: str, path: Path) -> Iterator[pd.DataFrame]:
    literal = "".join(f"[{char}]" if char in "*?[" else char for char in str(path.resolve()))  # not a pattern
    with duckdb.connect() as connection:
        connection.execute(f"FROM {source}", [literal])
        while len(block := connection.fetch_df_chunk(BLOCK_VECTORS)):
            yield block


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
