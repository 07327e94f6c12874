"""Shapley values of a model's answers, by walking from typical rows to each row one column at a time.

Libraries for this take one row at a time, as a matrix of numbers. Here all rows walk together, in raw columns.
"""

import numpy as np
import pandas as pd

from ddn_keras.data.columns import NUM_TYPICAL
from ddn_keras.data.encoding import Encoding, Values
from ddn_keras.data.reader import take_rows
from ddn_keras.distributions import Distribution
from ddn_keras.models import DensityModel

BLOCK_CELLS = 2**21
MAX_BACKGROUND = 64


def explain(
    model: DensityModel, encoding: Encoding, values: Values, of: str | float, background: Values | None
) -> pd.DataFrame:
    """See `DDNRegressor.explain`."""
    if of not in ("mean", "std") and not (isinstance(of, float | np.floating) and 0 < of < 1):
        raise ValueError(f'`of` must be "mean", "std" or a level between 0 and 1. Received: of={of!r}.')
    rng = np.random.default_rng(0)
    names = [column.name for column in encoding.columns if column.kind.holds != "nothing"]
    starts = _typical_rows(encoding, rng) if background is None else _some_rows(background, rng)
    turns = _turns(len(starts[encoding.names[0]]), len(names), rng)

    num_rows = len(values[encoding.names[0]])
    size = max(BLOCK_CELLS // (turns.size + len(turns)) // len(values), 1)
    blocks = (take_rows(values, slice(start, start + size)) for start in range(0, num_rows, size))
    shares = np.concatenate([_walk(model, encoding, block, starts, names, turns, of) for block in blocks])

    base = "base"
    while base in encoding.names:
        base += "_"
    tables = [pd.DataFrame(each, columns=[base, *names]) for each in np.moveaxis(shares, -1, 0)]
    tables = [table.reindex(columns=[base, *encoding.names], fill_value=0.0) for table in tables]
    if len(tables) == 1:
        return tables[0]
    return pd.concat(tables, axis=1, keys=model.target_names or range(len(tables)))


def _typical_rows(encoding: Encoding, rng: np.random.Generator) -> Values:
    """Each column's typical cells, each in an order of its own."""
    if not all(column.typical for column in encoding.columns):
        raise ValueError("This model's file holds no typical values. Pass some training rows as `background`.")
    return {column.name: rng.permutation(column.typical) for column in encoding.columns}


def _some_rows(values: Values, rng: np.random.Generator) -> Values:
    count = len(next(iter(values.values())))
    repeats = -(-NUM_TYPICAL // count)  # a few rows still need many orders
    return take_rows(values, np.tile(rng.permutation(count)[:MAX_BACKGROUND], repeats))


def _turns(walks: int, num_columns: int, rng: np.random.Generator) -> np.ndarray:
    """`(walks, columns)`: at which step each column takes the row's own cell. Walks come in opposite pairs."""
    forwards = rng.permuted(np.tile(np.arange(num_columns), (-(-walks // 2), 1)), axis=1)
    return np.concatenate([forwards, num_columns - 1 - forwards])[:walks]


def _walk(
    model: DensityModel,
    encoding: Encoding,
    rows: Values,
    starts: Values,
    names: list[str],
    turns: np.ndarray,
    of: str | float,
) -> np.ndarray:
    """`(rows, 1 + len(names), targets)`: the mean answer at the start, and each column's mean change to it."""
    shape = (len(rows[encoding.names[0]]), len(turns), len(names) + 1)
    visited = {key: np.broadcast_to(cells[:, None, None], shape) for key, cells in rows.items()}
    for name, turn in zip(names, turns.T, strict=True):
        is_own = turn[:, None] < np.arange(shape[2])
        visited[name] = np.where(is_own, visited[name], starts[name][:, None])
    dist = model.predict_encoded(encoding, {key: cells.ravel() for key, cells in visited.items()})
    answers = _answer(dist, of).reshape(*shape, -1)
    changes = np.take_along_axis(np.diff(answers, axis=2), turns[None, :, :, None], axis=2)
    return np.concatenate([answers[:, :, :1], changes], axis=2).mean(axis=1)


def _answer(dist: Distribution, of: str | float) -> np.ndarray:
    if isinstance(of, str):
        return dist.mean() if of == "mean" else dist.std()
    return dist.marginal_quantiles([of])
