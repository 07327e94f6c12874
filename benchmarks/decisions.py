"""Exposure against a known truth, what a true monotone constraint costs, and how long explaining takes."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import suite, trials
from benchmarks.pages import DOCS, publish
from ddn_keras import DDNRegressor

ROWS = 5_000
CONSTRAINTS = {
    "sacramento": {"sqft": 1},
    "auto_mpg": {"weight": -1},
    "rice_harvest": {"size": 1},
}


def estimator(**options: object) -> DDNRegressor:
    return DDNRegressor(random_state=0, verbose=False, **options)


def exposure(task: str) -> dict[str, float]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (2 * ROWS, 4))
    years = rng.uniform(0.2, 2, 2 * ROWS)
    rate = np.exp(-0.5 + 0.7 * x[:, 0] + 0.4 * np.sin(3 * x[:, 1]))
    size = 1 if task == "counts" else 1000 * np.exp(0.3 * x[:, 2])
    counts = rng.poisson(rate * years)
    y = counts if task == "counts" else rng.gamma(2 * counts, size / 2)
    model = estimator().fit(x[:ROWS], y[:ROWS], exposure=years[:ROWS])
    results = {}
    for amount in (0.05, 1, 5):
        dist = model.predict_distribution(x[ROWS:], exposure=amount)
        variance = amount * rate * np.square(size) * (1 if task == "counts" else 1.5)
        results[f"total over the truth, exposure {amount}"] = dist.mean().sum() / (amount * rate * size)[ROWS:].sum()
        results[f"spread over the truth, exposure {amount}"] = dist.std().sum() / np.sqrt(variance[ROWS:]).sum()
        results[f"P(0) less the truth, exposure {amount}"] = np.mean(dist.pmf(0) - np.exp(-amount * rate[ROWS:]))
    if task == "counts":
        truth = stats.poisson.logpmf(y, rate * years)[ROWS:].mean()
        results["NLL above the truth's"] = truth - model.score(x[ROWS:], y[ROWS:], exposure=years[ROWS:])
    return results


def constraint(folder: Path, table: str) -> dict[str, float]:
    (target,) = suite.read_index(folder)[table]["targets"]
    train, test = suite.split_table(folder, table, suite.OFFICIAL)
    models = (
        estimator(monotone=each).fit(train.drop(columns=target), train[target]) for each in (None, CONSTRAINTS[table])
    )
    free, constrained = (model.predict_distribution(test).crps(test[target]).mean() for model in models)
    return {f"CRPS with `{CONSTRAINTS[table]}` over that without": constrained / free}


def explaining() -> dict[str, float]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1000, 20))
    parts = np.column_stack([2 * x[:, 0], np.sin(3 * x[:, 1]), 3 * np.square(x[:, 2]) - 1])
    y = parts.sum(axis=1) + 0.3 * rng.normal(size=1000)
    start = time.perf_counter()
    model = estimator().fit(x, y)
    fitted = time.perf_counter()
    shares = model.explain(x).to_numpy()[:, 1:]
    return {
        "seconds to fit 1,000 rows of 20 columns": fitted - start,
        "seconds to explain them": time.perf_counter() - fitted,
        "mean error of the three true shares": np.abs(shares[:, :3] - parts).mean(),
    }


def measure(folder: Path, task: str) -> list[trials.Row]:
    results = constraint(folder, task) if task in CONSTRAINTS else explaining() if task == "explain" else exposure(task)
    return [{"measure": name, "value": value} for name, value in results.items()]


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    plan = [{"task": task} for task in ("counts", "amounts", *CONSTRAINTS, "explain")]
    results = trials.run(args.out / "decisions.csv", plan, partial(measure, args.folder), args.only)
    publish(
        DOCS / "accuracy.md", "decisions", pd.DataFrame(results.assign(value=results.value.round(3))).set_index("task")
    )


if __name__ == "__main__":
    main()
