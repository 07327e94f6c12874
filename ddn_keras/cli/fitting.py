"""`ddn fit`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GroupShuffleSplit

from ddn_keras import metrics
from ddn_keras.cli.inspecting import score_table
from ddn_keras.cli.opening import writing
from ddn_keras.cli.training_table import Arguments, Roles, TrainingTable
from ddn_keras.distributions import Distribution
from ddn_keras.io.shards import Shards
from ddn_keras.tabular import DDNRegressor

MAX_HOLDOUT = 5_000  # rows
MAX_JOINT_HOLDOUT = 500  # with several targets, whose regions are slow to calibrate


def fit(
    data: list[Path],
    output: Path,
    roles: Roles,
    bounds: list[Any],
    quality: str,
    holdout: float,
    seed: int,
    decimal: str | None,
) -> None:
    shards = Shards.find(data)
    with writing(output, *shards.paths) as draft:
        table = TrainingTable(shards, roles, decimal, seed)
        model = DDNRegressor(quality, bounds[0] if len(bounds) == 1 else bounds or None, random_state=seed)
        rows, backup_dir = table.sample, output.with_name(f"{output.name}.backup")
        with table.naming_rows():
            test = train_and_score(model, rows, holdout, table.other_rows, backup_dir)
        if len(test) and "y_upper" not in rows:
            model.calibrate(rows["X"].iloc[test], rows["y"].iloc[test])
        model.save(draft)
    print(f"\nSaved {output}")


def train_and_score(
    model: DDNRegressor,
    rows: Arguments,
    holdout: float,
    other_rows: Iterable[Arguments] = (),
    backup_dir: Path | None = None,
) -> np.ndarray:
    """Prints how the columns were read and how the held-out rows score, and returns those rows' positions."""
    held = _hold_out(rows, holdout, model.random_state)
    held_groups, count = pd.unique(np.asarray(rows["groups"])[held]) if "groups" in rows else [], 0

    def without(block: Arguments, dropped: Any) -> Arguments:
        """Rows get no weight, rather than being removed, so that an error names the right row."""
        nonlocal count
        used = ~np.broadcast_to(dropped, len(block["X"]))
        count += used.sum()
        return block | {"sample_weight": used * block.get("sample_weight", 1.0)}

    training = without(rows, held)
    more_rows = (without(block, "groups" in block and block["groups"].isin(held_groups)) for block in other_rows)
    model.fit(**training, more_rows=more_rows, backup_dir=backup_dir)
    described = {column.name: column.describe() for column in model.encoding_.columns}
    described |= {name: f"TARGET: {s.describe()}" for name, s in zip(rows["y"], model.model_.supports, strict=True)}
    print(f"Trained on {count:,} rows. The columns were read as:")
    print("\n".join(f"  {name:{max(map(len, described))}}  {text}" for name, text in described.items()))
    test = np.flatnonzero(held & (rows.get("sample_weight", 1.0) > 0))
    if len(test):
        _print_scores(model, training, test)
    return test


def _hold_out(rows: Arguments, share: float, seed: int) -> np.ndarray:
    everything = np.arange(len(rows["X"]))
    if not share:
        return np.zeros(len(everything), bool)
    most = MAX_HOLDOUT if rows["y"].shape[1] == 1 else MAX_JOINT_HOLDOUT
    splitter = GroupShuffleSplit(1, test_size=min(share, most / len(everything)), random_state=seed)
    return np.isin(everything, next(splitter.split(everything, groups=rows.get("groups", everything)))[1])


def _print_scores(model: DDNRegressor, training: Arguments, test: np.ndarray) -> None:
    nothing = pd.DataFrame({"constant": np.zeros(len(training["X"]))})
    baseline = clone(model).set_params(quality="fast").fit(**training | {"X": nothing})
    y, upper, scores = training["y"].iloc[test], training.get("y_upper"), {}
    for label, fitted, features in [("model", model, training["X"]), ("no features", baseline, nothing)]:
        dist = fitted.predict_distribution(features.iloc[test])
        scores[label] = metrics.summary(dist, y) if upper is None else _censored(dist, y.iloc[:, 0], upper.iloc[test])
    print(f"\nOn {len(test):,} held-out rows (lower is better; coverage should be near 0.9):\n{score_table(scores)}")


def _censored(dist: Distribution, low: pd.Series, high: pd.Series) -> dict[str, Any]:
    likelihoods = np.where(low == high, dist.pdf(low), dist.prob(low, high))
    return {"nll": -np.log(np.maximum(likelihoods, 1e-300)).mean(), "targets": {}}
