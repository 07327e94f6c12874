"""Writes a table a block at a time, as text or as Parquet."""

import csv
import io
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow.csv
import pyarrow.parquet


def write_parquet(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    tables = map(_to_arrow, blocks)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def write_text(blocks: Iterable[pd.DataFrame], stream: TextIO, separator: str) -> None:
    for number, block in enumerate(blocks):
        if number == 0:
            header = _as_text(pd.Series(block.columns))
            csv.writer(stream, delimiter=separator, lineterminator="\n").writerow(header)
        columns = [cells if cells.dtype.kind == "f" else _as_text(cells) for _, cells in block.items()]
        stream.write(_lines(pd.concat(columns, axis=1), separator))


def _to_arrow(table: pd.DataFrame) -> pyarrow.Table:
    return pyarrow.table([pyarrow.array(values) for _, values in table.items()], list(table.columns))


def _lines(table: pd.DataFrame, separator: str) -> str:
    """Arrow writes numbers ten times as fast as pandas. It quotes all text or none."""
    texts = (text for _, text in table.select_dtypes("string").items())
    quoting = "needed" if any(text.str.contains(f'["\r\n{separator}]').any() for text in texts) else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
    sink = io.BytesIO()
    pyarrow.csv.write_csv(_to_arrow(table), sink, options)
    return sink.getvalue().decode()


def _as_text(cells: pd.Series) -> pd.Series:
    """A spreadsheet would run a cell that starts like a formula, unless it starts with an apostrophe."""
    text = cells.astype("string")
    formula = text.str.match(r"[=+\-@\t\r]") & pd.to_numeric(text, errors="coerce").isna()
    return text.mask(formula.fillna(False), "'" + text)
