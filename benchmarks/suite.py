"""Reads a folder of real tables: `index.json`, and a `NAME.csv.gz` for each with its test rows last."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import trials

LEVELS = (np.arange(100) + 0.5) / 100
OFFICIAL = 0  # the split whose test rows are the table's own


def read_index(folder: Path) -> dict[str, trials.Row]:
    return json.loads((folder / "index.json").read_text("utf-8"))


def split_table(folder: Path, name: str, split: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training and test rows. A split other than the official one divides the training rows anew, for tuning."""
    entry = read_index(folder)[name]
    table = pd.read_csv(folder / f"{name}.csv.gz", parse_dates=[entry["time"]] if entry["time"] else None)
    cut = len(table) - entry["test_rows"]
    if split == OFFICIAL:
        return table[:cut], table[cut:]
    earlier = table[: int(cut * 0.85 ** (split - 1))]
    table = earlier if entry["time"] else table[:cut].sample(frac=1, random_state=split)
    cut = len(table) * 4 // 5
    return table[:cut], table[cut:]


def best_peers(folder: Path) -> pd.Series:
    """The lower of the CRPS that the index gives for a quantile forest and for CatBoost."""
    scores = {name: entry["crps"] for name, entry in read_index(folder).items() if "crps" in entry}
    return pd.DataFrame(scores).loc[["forest", "catboost"]].min()


def crps(quantiles: np.ndarray, y: np.ndarray) -> float:
    """Twice the mean pinball loss of `(rows, LEVELS)`, as in the index."""
    misses = y[:, None] - quantiles
    return 2 * np.maximum(LEVELS * misses, (LEVELS - 1) * misses).mean()


def geometric_mean(values: pd.Series) -> float:
    return np.exp(np.log(values).mean())


def widened_range(y: np.ndarray) -> tuple[float, float]:
    """The target's plain range: that of training, widened by half its length, and not negative if it never was."""
    margin = np.ptp(y) / 2
    low = y.min() - margin
    return max(low, 0) if y.min() >= 0 else low, y.max() + margin
