"""Synthetic tables of any size, and the command run on their files."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.csv

from ddn_keras.cli import app

SHAPES = {"8 columns": (8, 1), "500 columns": (500, 1), "3 targets": (8, 3), "16 targets": (8, 16)}
LEVELS = np.arange(1, 20) / 20


def make_table(shape: str, rows: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Targets with two modes, whose weights, places and widths depend on the features."""
    (width, count), rng = SHAPES[shape], np.random.default_rng(seed)
    x = rng.normal(size=(rows, width)).round(4)
    signal = x[:, :1] * x[:, 1:2] + np.sin(3 * x[:, 2:3]) + 3 * (rng.logistic(size=(rows, 1)) < x[:, 3:4])
    y = signal + np.exp(0.3 * x[:, 4:5] - 1) * rng.normal(size=(rows, count))
    return pd.DataFrame(x, copy=False).add_prefix("x"), pd.DataFrame(y.round(5)).add_prefix("y")


def write_csv(path: Path, *parts: pd.DataFrame) -> Path:
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(pd.concat(parts, axis=1)), path)
    return path


def ddn(*arguments: Any) -> None:
    """In this process, so that starting Python and TensorFlow is not counted."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        app([str(argument) for argument in arguments], standalone_mode=False)
