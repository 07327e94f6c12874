"""Splits CSV and its relatives into cells, a block of rows at a time."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import charset_normalizer
import pyarrow.csv

HEAD_LINES = 50
HEAD_BYTES = 2**22
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets write; a short file cannot tell more of them apart
SPARE_COLUMNS = 4  # so that a row with a few cells too many is shown, not just counted
BLOCK_ROWS = 51_200
BLOCK_CELLS = 4_000_000


def block_rows(num_columns: int) -> int:
    return min(BLOCK_ROWS, max(BLOCK_CELLS // num_columns, HEAD_LINES))


def read_cells(path: Path, encoding: str | None) -> Iterator[tuple[pyarrow.Table, str]]:
    """Blocks of text, and the separator. A compressed file is known by its suffix."""
    with io.TextIOWrapper(pyarrow.input_stream(path), encoding or _find_encoding(path), newline="") as stream:
        head = [line.removeprefix("\ufeff") for line in islice(stream, HEAD_LINES)]
        separator, width = _find_separator(head)
        names = [str(i) for i in range(width + SPARE_COLUMNS)]
        rows = _padded_rows(chain(head, stream), separator, width, path)
        while block := "".join(islice(rows, block_rows(width))).encode():
            yield (
                pyarrow.csv.read_csv(
                    pyarrow.py_buffer(block),
                    pyarrow.csv.ReadOptions(column_names=names, block_size=len(block) + 1),
                    pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string())),
                ),
                separator,
            )


def _find_encoding(path: Path) -> str:
    with pyarrow.input_stream(path) as stream:
        head = stream.read(HEAD_BYTES)
    whole_lines = head if len(head) < HEAD_BYTES else head[: head.rfind(b"\n")]
    match = charset_normalizer.from_bytes(whole_lines, cp_isolation=ENCODINGS, threshold=1.0).best()
    return match.encoding if match else "utf-8"


def _find_separator(lines: list[str]) -> tuple[str, int]:
    """The one that splits most lines alike, and the most cells that it gives.

    Stock sniffers are misled by a title above a table with decimal commas.
    """
    widths = {mark: Counter(len(row) for row in csv.reader(lines, delimiter=mark) if row[1:]) for mark in "\t;|,"}
    separator = max(widths, key=lambda mark: max(widths[mark].values(), default=0))
    return separator, max(widths[separator], default=1)


def _padded_rows(lines: Iterator[str], separator: str, width: int, path: Path) -> Iterator[str]:
    """Arrow is the fastest reader by far, but wants rows of one length. A blank line is a row in one column only."""
    numbered = enumerate(lines, start=1)
    for number, line in numbered:
        count = line.count(separator) + 1
        if '"' in line:
            line, count = _quoted_row(line, numbered, separator, width, f"line {number} of {path}")
        elif count == 1 and width > 1 and line.isspace():
            continue
        if count > width + SPARE_COLUMNS:
            raise ValueError(f"Line {number} of {path} has {count} cells, and the first lines at most {width}.")
        yield line.rstrip("\r\n") + separator * (width + SPARE_COLUMNS - count) + "\n"


def _quoted_row(
    first: str, numbered: Iterator[tuple[int, str]], separator: str, width: int, place: str
) -> tuple[str, int]:
    """The text of the row that starts with the line `first`, and its number of cells."""
    taken = [first]

    def further_lines() -> Iterator[str]:
        for _, line in numbered:
            taken.append(line)
            yield line
        raise csv.Error("the file ends inside the quote")

    try:
        cells = next(csv.reader(chain([first], further_lines()), delimiter=separator))
    except csv.Error as error:
        raise ValueError(f"A quote opens on {place}, and is never closed.") from error
    if len(taken) > 1 and width > 1 and all(line.count(separator) + 1 == len(cells) for line in taken):
        raise ValueError(f"A stray quote on {place} swallows the {len(taken) - 1} row(s) after it. Remove it.")
    return "".join(taken), len(cells)
