"""A table that is split over files, and may be larger than memory."""

import glob
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from ddn_keras.io import sheets

TABLE_NAME = re.compile(
    r"\.((csv|tsv)(\.(gz|bz2|zst))?|parquet|xlsx?)$", re.IGNORECASE
)  # what a folder is searched for
SAMPLE_CELLS = 10_000_000
SAMPLE_ROWS = (10_000, 500_000)  # the least and the most

Files = str | PathLike[str] | Iterable[str | PathLike[str]]


@dataclass
class Shards:
    paths: list[Path]
    encoding: str | None = None

    @classmethod
    def find(cls, files: Files, encoding: str | None = None) -> "Shards":
        given = [files] if isinstance(files, str | PathLike) else files
        paths = list(dict.fromkeys(path for name in given for path in _expand(Path(name))))
        if not paths:
            raise ValueError("No files were given.")
        if len({path.suffix.lower() == ".parquet" for path in paths}) > 1:
            raise ValueError("Some of the files are Parquet and some are not. Give files of one kind.")
        return cls(paths, encoding)

    def blocks(self) -> Iterator[pd.DataFrame]:
        """All with the first file's columns. If there are several files, rows are indexed by file and row."""
        if len(self.paths) == 1:
            yield from sheets.read_blocks(self.paths[0], self.encoding)
            return
        names: list[str] = []
        for path in self.paths:
            for block in sheets.read_blocks(path, self.encoding, may_be_empty=True):
                names = names or list(block.columns)
                if sorted(map(sheets.name_key, block.columns)) != sorted(map(sheets.name_key, names)):
                    raise ValueError(f"{path} has the columns {list(block.columns)}, and the files before it {names}.")
                block = block[sheets.find_columns(names, block)].set_axis(names, axis=1)
                yield block.set_axis(pd.MultiIndex.from_product([[str(path)], block.index], names=["file", "data row"]))
        if not names:
            raise ValueError(f"None of the {len(self.paths)} files has rows of data.")

    def sample(self, seed: int) -> tuple[pd.DataFrame, Iterator[pd.DataFrame] | None]:
        """As many rows as are worth holding in memory, chosen at random; and the others, if there are any."""

        def drawn() -> Iterator[tuple[pd.DataFrame, np.ndarray]]:  # each row draws the same lot on both passes
            rng = np.random.default_rng(seed)
            return ((block, rng.random(len(block))) for block in self.blocks())

        kept: list[tuple[pd.DataFrame, np.ndarray]] = []
        cut = 1.0

        def thin(slack: float) -> None:
            nonlocal cut
            size = int(np.clip(SAMPLE_CELLS // kept[0][0].shape[1], *SAMPLE_ROWS))
            if sum(len(lots) for _, lots in kept) > slack * size:
                cut = np.partition(np.concatenate([lots for _, lots in kept]), size)[size]
                kept[:] = [(block[lots < cut], lots[lots < cut]) for block, lots in kept]

        for block, lots in drawn():
            kept.append((block[lots < cut], lots[lots < cut]))
            thin(1.5)
        thin(1.0)
        others = (block[lots >= cut] for block, lots in drawn() if lots.max() >= cut)
        return pd.concat(block for block, _ in kept), others if cut < 1 else None


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        found = _search(path)
    else:
        found = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))
    found = sorted(file for file in found if not file.is_dir())
    if not found:
        raise FileNotFoundError(f"There is no CSV, TSV, xlsx or Parquet file at {path}.")
    return found


def _search(folder: Path) -> list[Path]:
    """Without what is hidden, or is the bookkeeping of Spark, Excel and their like."""
    files = [file for file in folder.rglob("*") if file.is_file()]
    files = [file for file in files if not any(part[0] in "._~" for part in file.relative_to(folder).parts)]
    if skipped := sorted(str(file.relative_to(folder)) for file in files if not TABLE_NAME.search(file.name)):
        more = f" and {len(skipped) - 10} more" if len(skipped) > 10 else ""
        warnings.warn(f"Skipped in {folder}, as not tables: {', '.join(skipped[:10])}{more}.", stacklevel=2)
    return [file for file in files if TABLE_NAME.search(file.name)]
