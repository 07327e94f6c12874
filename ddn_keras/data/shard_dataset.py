"""A tf.data pipeline over files of numbers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ddn_keras.distributions.tensors import Tensor
from ddn_keras.io import cells, sheets
from ddn_keras.io.shards import Files, Shards
from ddn_keras.io.spill import Spill
from ddn_keras.layers.arguments import positive_int

if TYPE_CHECKING:
    import tensorflow as tf


def read_shards(
    files: Files,
    target: str | Sequence[str],
    features: Sequence[str] | None = None,
    weight: str | None = None,
    batch_size: int = 256,
    drop_remainder: bool = False,
    seed: int = 0,
    decimal: str | None = None,
    encoding: str | None = None,
) -> "tf.data.Dataset":
    """A shuffled, batched `tf.data.Dataset` of `(features, targets)`, each a dict of float64 columns.

    The files are read and checked once, now, into a temporary file of 8 bytes a number. Each epoch then
    gives every row once, in a new order, however the files were sorted.

    Args:
        files: CSV, TSV, xlsx or Parquet: a path, a folder, a pattern such as `"sales/*.parquet"`, or a list of them.
        target: a column's name, or several.
        features: by default, every other column. All must hold numbers, with none missing.
        weight: a column of row weights, which becomes each batch's third part.
        batch_size, drop_remainder: as for `Dataset.batch`.
        seed: sets the orders. Processes that share one job must use the same.
        decimal: `"."` or `","`, if the files leave it unclear.
        encoding: of text files, if it is not UTF-8, UTF-16 or Windows-1252.
    """
    import tensorflow as tf

    positive_int("batch_size", batch_size)
    shards, rng = Shards.find(files, encoding), np.random.default_rng(seed)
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
    def by_name(batch: Tensor) -> tuple[Tensor, ...]:
        columns = dict(zip(names, tf.unstack(batch, axis=1), strict=True))
        x, y = ({name: columns[name] for name in group} for group in (inputs, targets))
        return x, y, *(columns[name] for name in weights)

    windows = tf.data.Dataset.from_generator(
        lambda: spill.windows(rng.spawn(1)[0]), output_signature=(tf.TensorSpec((None, len(names)), "float64"),)
    )
    return (
        windows.rebatch(batch_size, drop_remainder).map(by_name).apply(tf.data.experimental.assert_cardinality(count))
    )
