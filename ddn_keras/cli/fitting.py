"""`ddn fit` and `ddn demo`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.model_selection import GroupShuffleSplit

from ddn_keras import datasets, metrics, plots
from ddn_keras.cli.inspecting import score_table
from ddn_keras.cli.opening import read_numbers, writing
from ddn_keras.distributions import Distribution
from ddn_keras.tabular import DDNRegressor, cells, sheets

MAX_HOLDOUT = 5_000  # rows
MIN_ROWS = 10


@dataclass
class Roles:
    """What the options say that columns are for."""

    targets: list[str]
    ignored: list[str]
    categorical: list[str]
    weight: str | None
    group: str | None
    upper: str | None


def fit(
    data: Path,
    output: Path,
    roles: Roles,
    bounds: list[Any],
    quality: str,
    holdout: float,
    seed: int,
    decimal: str | None,
) -> None:
    with writing(output, data) as draft:
        x, y, extras = _read(sheets.read_table(data), roles, decimal)
        model = DDNRegressor(quality, bounds[0] if len(bounds) == 1 else bounds or None, random_state=seed)
        test = _train_and_score(model, x, y, extras, holdout)
        if test is not None and "y_upper" not in extras:
            model.calibrate(x.iloc[test], y.iloc[test])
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
        test: Any = _train_and_score(model, x, y, extras, 0.2)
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


def _read(table: pd.DataFrame, roles: Roles, decimal: str | None) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """Features, targets, and the other arguments of `DDNRegressor.fit`."""
    decimal, extras = decimal or cells.decimal_mark(table), {}
    y = read_numbers(sheets.find_columns(roles.targets, table), table, decimal, complete=not roles.upper)
    if roles.upper:
        extras["y_upper"] = read_numbers([roles.upper], table, decimal, complete=False).iloc[:, 0].fillna(np.inf)
        y = y.fillna(-np.inf)
    if roles.weight:
        extras["sample_weight"] = read_numbers([roles.weight], table, decimal).iloc[:, 0]
    if roles.group:
        extras["groups"] = table[sheets.find_columns([roles.group], table)[0]].astype("string").fillna("")
    others = [*roles.targets, *roles.ignored, *filter(None, (roles.weight, roles.group, roles.upper))]
    features = table.columns.drop(sheets.find_columns(others, table))
    if features.empty:
        raise ValueError("No columns are left to predict from.")
    if len(table) < MIN_ROWS:
        raise ValueError(f"The file has {len(table)} rows of data, and at least {MIN_ROWS} are needed.")
    labels = sheets.find_columns(roles.categorical, table)
    return (
        cells.parse(table, {name: "category" if name in labels else None for name in features}, decimal),
        y,
        extras,
    )


def _train_and_score(
    model: DDNRegressor, x: pd.DataFrame, y: pd.DataFrame, extras: dict[str, Any], holdout: float
) -> Any:
    """Prints how the columns were read and how the held-out rows score, and returns those rows."""
    train, test = np.arange(len(x)), None
    if holdout:
        splitter = GroupShuffleSplit(1, test_size=min(holdout, MAX_HOLDOUT / len(x)), random_state=model.random_state)
        train, test = next(splitter.split(x, groups=extras.get("groups", train)))
        test = test[np.asarray(extras.get("sample_weight", np.ones(len(x))))[test] > 0]
    # Held-out rows get no weight, rather than being dropped, so that an error names the right row.
    weights = np.isin(np.arange(len(x)), train) * extras.get("sample_weight", 1.0)
    arguments = extras | {"sample_weight": weights}
    model.fit(x, y, **arguments)
    described = {column.name: column.describe() for column in model.encoding_.columns}
    described |= {name: f"TARGET: {s.describe()}" for name, s in zip(y, model.model_.supports, strict=True)}
    print(f"Trained on {len(train):,} rows. The columns were read as:")
    print("\n".join(f"  {name:{max(map(len, described))}}  {text}" for name, text in described.items()))
    if test is None:
        return None
    nothing = pd.DataFrame({"constant": np.zeros(len(x))})
    baseline = clone(model).set_params(quality="fast").fit(nothing, y, **arguments)
    scores = {}
    for label, fitted, features in [("model", model, x), ("no features", baseline, nothing)]:
        dist = fitted.predict_distribution(features.iloc[test])
        upper = extras.get("y_upper")
        scores[label] = (
            metrics.summary(dist, y.iloc[test]) if upper is None else _censored(dist, y.iloc[test, 0], upper.iloc[test])
        )
    print(f"\nOn {len(test):,} held-out rows (lower is better; coverage should be near 0.9):\n{score_table(scores)}")
    return test


def _censored(dist: Distribution, low: pd.Series, high: pd.Series) -> dict[str, Any]:
    likelihoods = np.where(low == high, dist.pdf(low), dist.prob(low, high))
    return {"nll": -np.log(np.maximum(likelihoods, 1e-300)).mean(), "targets": {}}
