"""A table that is split over files, and may be larger than memory."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ddn_keras.io import cells, sheets
from ddn_keras.io.spill import Spill
from ddn_keras.layers.arguments import positive_int

SUFFIXES = (".csv", ".tsv", ".parquet")  # of the files that a folder is searched for
SAMPLE_CELLS = 10_000_000
SAMPLE_ROWS = (10_000, 500_000)  # the least and the most

Files = str | PathLike[str] | Iterable[str | PathLike[str]]


def read_shards(
    files: Files,
    target: str | Sequence[str],
    features: Sequence[str] | None = None,
    weight: str | None = None,
    batch_size: int = 256,
    drop_remainder: bool = False,
    seed: int = 0,
    decimal: str | None = None,
) -> Any:
    """A shuffled, batched `tf.data.Dataset` of `(features, targets)`, each a dict of float64 columns.

    The files are read and checked once, now, into a temporary file of 8 bytes a number. Each epoch then
    gives every row once, in a new order, however the files were sorted.

    Args:
        files: CSV, TSV or Parquet: a path, a folder, a pattern such as `"sales/*.parquet"`, or a list of them.
        target: a column's name, or several.
        features: by default, every other column. All must hold numbers, with none missing.
        weight: a column of row weights, which becomes each batch's third part.
        batch_size, drop_remainder: as for `Dataset.batch`.
        seed: sets the orders. Processes that share one job must use the same.
        decimal: `"."` or `","`, if the files leave it unclear.
    """
    import tensorflow as tf

    positive_int("batch_size", batch_size)
    shards, rng = Shards.find(files), np.random.default_rng(seed)
    first = next(shards.blocks())
    targets = sheets.find_columns([target] if isinstance(target, str) else target, first)
    weights = sheets.find_columns([weight] if weight else [], first)
    inputs = sheets.find_columns(first.columns.drop(targets + weights) if features is None else features, first)
    if not inputs or set(inputs) & set(targets):
        raise ValueError(f"`features` must name at least one column, and no target. Received: {inputs}.")
    names, mark = list(dict.fromkeys(inputs + targets + weights)), decimal or cells.decimal_mark(first)
    spill = Spill(((sheets.read_numbers(names, block, mark).to_numpy(float),) for block in shards.blocks()), rng)
    count = len(spill) // batch_size if drop_remainder else -(-len(spill) // batch_size)

    @tf.autograph.experimental.do_not_convert
    def by_name(batch: Any) -> tuple[Any, ...]:
        columns = dict(zip(names, tf.unstack(batch, axis=1), strict=True))
        x, y = ({name: columns[name] for name in group} for group in (inputs, targets))
        return x, y, *(columns[name] for name in weights)

    windows = tf.data.Dataset.from_generator(
        lambda: spill.windows(rng.spawn(1)[0]), output_signature=(tf.TensorSpec((None, len(names)), "float64"),)
    )
    return (
        windows.rebatch(batch_size, drop_remainder).map(by_name).apply(tf.data.experimental.assert_cardinality(count))
    )


@dataclass
class Shards:
    paths: list[Path]

    @classmethod
    def find(cls, files: Files) -> "Shards":
        given = [files] if isinstance(files, str | PathLike) else files
        paths = list(dict.fromkeys(path for name in given for path in _expand(Path(name))))
        if not paths:
            raise ValueError("No files were given.")
        if len({path.suffix.lower() == ".parquet" for path in paths}) > 1:
            raise ValueError("Some of the files are Parquet and some are not. Give files of one kind.")
        return cls(paths)

    def blocks(self) -> Iterator[pd.DataFrame]:
        """All with the first file's columns. If there are several files, rows are indexed by file and row."""
        if len(self.paths) == 1:
            yield from sheets.read_blocks(self.paths[0])
            return
        names: list[str] = []
        for path in self.paths:
            for block in sheets.read_blocks(path, may_be_empty=True):
                names = names or list(block.columns)
                if sorted(map(sheets.name_key, block.columns)) != sorted(map(sheets.name_key, names)):
                    raise ValueError(f"{path} has the columns {list(block.columns)}, and the files before it {names}.")
                block = block[sheets.find_columns(names, block)].set_axis(names, axis=1)
                yield block.set_axis(pd.MultiIndex.from_product([[str(path)], block.index]))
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
    if path.is_dir():  # without what is hidden, or is the bookkeeping of Spark and its like
        found = [
            file
            for file in path.rglob("*")
            if file.suffix.lower() in SUFFIXES and not any(part[0] in "._" for part in file.relative_to(path).parts)
        ]
    else:
        found = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))
    found = sorted(file for file in found if not file.is_dir())
    if not found:
        raise FileNotFoundError(f"There is no CSV, TSV or Parquet file at {path}.")
    return found
