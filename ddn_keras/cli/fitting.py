"""`ddn fit` and `ddn demo`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.model_selection import GroupShuffleSplit

from ddn_keras import datasets, metrics, plots
from ddn_keras.cli.inspecting import score_table
from ddn_keras.cli.opening import writing
from ddn_keras.cli.training_table import Arguments, Roles, TrainingTable
from ddn_keras.distributions import Distribution
from ddn_keras.tabular import DDNRegressor
from ddn_keras.tabular.shards import Shards

MAX_HOLDOUT = 5_000  # rows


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
            test = _train_and_score(model, rows, holdout, table.other_rows, backup_dir)
        if test is not None and "y_upper" not in rows:
            model.calibrate(rows["X"].iloc[test], rows["y"].iloc[test])
        model.save(draft)
    print(f"\nSaved {output}")


def demo(name: str, output: Path, quality: str) -> None:
    if name in datasets.TOYS:
        features, values = datasets.TOYS[name].sample(2000, seed=0)
        x, y, extras = pd.DataFrame(features, columns=["x"]), pd.DataFrame(values).add_prefix("y"), {}
        y = y.rename(columns={"y0": "y"}) if values.ndim == 1 else y
    else:
        table = datasets.load_uci(name)
        x, y, extras = (
            table.x,
            pd.DataFrame(table.y),
            {} if table.groups is None else {"groups": table.groups},
        )
    with writing(output) as draft:
        model = DDNRegressor(quality, random_state=0)
        test: Any = _train_and_score(model, {"X": x, "y": y} | extras, 0.2)
        figure = Figure(figsize=(7, 4), layout="constrained")
        ax = figure.subplots()
        if name in datasets.TOYS and y.shape[1] == 1:
            shown = pd.DataFrame({"x": [-0.8, 0.8]})
            plots.densities(model.predict_distribution(shown), labels=[f"x = {v}" for v in shown.x], ax=ax)
            grid = np.linspace(*ax.get_xlim(), 400)
            truth = datasets.TOYS[name].pdf_grid(shown, grid)
            ax.plot(grid, truth.T, "k--", lw=0.8)
            ax.set_ylim(top=max(1.05 * truth.max(), ax.get_ylim()[1]))
            ax.set_title(f"{name.upper()}: predicted densities, and dashed the true ones")
        elif y.shape[1] == 2:
            plots.joint_map(model.predict_distribution(x.iloc[test[:1]]), y.iloc[test[0]], ax=ax)
        else:
            plots.densities(model.predict_distribution(x.iloc[test[:3]]).marginal(0), y.iloc[test[:3], 0], ax=ax)
        figure.savefig(draft, dpi=120)
    print(f"\nWrote {output}")


def _train_and_score(
    model: DDNRegressor,
    rows: Arguments,
    holdout: float,
    other_rows: Iterable[Arguments] = (),
    backup_dir: Path | None = None,
) -> Any:
    """Prints how the columns were read and how the held-out rows score, and returns those rows."""
    x, y = rows["X"], rows["y"]
    train, test, held_groups = np.arange(len(x)), None, []
    if holdout:
        splitter = GroupShuffleSplit(1, test_size=min(holdout, MAX_HOLDOUT / len(x)), random_state=model.random_state)
        train, test = next(splitter.split(x, groups=rows.get("groups", train)))
        held_groups = pd.unique(np.asarray(rows.get("groups", np.arange(len(x))))[test])
        test = test[np.asarray(rows.get("sample_weight", np.ones(len(x))))[test] > 0]
    count = 0

    def only(block: Arguments, used: np.ndarray) -> Arguments:
        """Held-out rows get no weight, rather than being dropped, so that an error names the right row."""
        nonlocal count
        count += used.sum()
        return block | {"sample_weight": used * block.get("sample_weight", 1.0)}

    def outside_held_groups(block: Arguments) -> np.ndarray:
        return (
            ~block["groups"].isin(held_groups).to_numpy(bool) if "groups" in block else np.ones(len(block["X"]), bool)
        )

    arguments = only(rows, np.isin(np.arange(len(x)), train))
    more_rows = (only(block, outside_held_groups(block)) for block in other_rows)
    model.fit(**arguments, more_rows=more_rows, backup_dir=backup_dir)
    described = {column.name: column.describe() for column in model.encoding_.columns}
    described |= {name: f"TARGET: {s.describe()}" for name, s in zip(y, model.model_.supports, strict=True)}
    print(f"Trained on {count:,} rows. The columns were read as:")
    print("\n".join(f"  {name:{max(map(len, described))}}  {text}" for name, text in described.items()))
    if test is None:
        return None
    nothing = pd.DataFrame({"constant": np.zeros(len(x))})
    baseline = clone(model).set_params(quality="fast").fit(**arguments | {"X": nothing})
    scores = {}
    for label, fitted, features in [("model", model, x), ("no features", baseline, nothing)]:
        dist = fitted.predict_distribution(features.iloc[test])
        upper = rows.get("y_upper")
        scores[label] = (
            metrics.summary(dist, y.iloc[test]) if upper is None else _censored(dist, y.iloc[test, 0], upper.iloc[test])
        )
    print(f"\nOn {len(test):,} held-out rows (lower is better; coverage should be near 0.9):\n{score_table(scores)}")
    return test


def _censored(dist: Distribution, low: pd.Series, high: pd.Series) -> dict[str, Any]:
    likelihoods = np.where(low == high, dist.pdf(low), dist.prob(low, high))
    return {"nll": -np.log(np.maximum(likelihoods, 1e-300)).mean(), "targets": {}}
