"""Counts, zeros, ratings, censoring and conformal sets, against a known truth. 5,000 training rows, defaults only."""

from typing import Any

import numpy as np
from scipy import special, stats

from benchmarks import trials
from benchmarks.pages import DOCS, publish
from benchmarks.peers import QuantileForest
from ddn_keras import DDNRegressor
from ddn_keras.distributions.conformal import Calibration

ROWS = 5_000
TRIALS = (1,)


def fit(x: np.ndarray, y: np.ndarray, **kwargs: Any) -> DDNRegressor:
    """On the first `ROWS` rows; the rest are for testing."""
    return DDNRegressor(random_state=0, verbose=False).fit(x[:ROWS], y[:ROWS], **kwargs)


def against_forest(x: np.ndarray, y: np.ndarray) -> tuple[Any, dict[str, float]]:
    dist = fit(x, y).predict_distribution(x[ROWS:])
    forest = QuantileForest().fit(x[:ROWS], y[:ROWS], 0).scores(x[ROWS:], y[ROWS:])
    return dist, {"CRPS": dist.crps(y[ROWS:]).mean(), "CRPS of quantile-forest": forest["crps"]}


def counts(x: np.ndarray, signal: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    rate = np.exp(1 + 0.7 * signal)
    y = rng.poisson(rate)
    dist, scores = against_forest(x, y)
    return scores | {"NLL above the truth's": np.mean(stats.poisson.logpmf(y, rate)[ROWS:] - dist.log_prob(y[ROWS:]))}


def zeros(x: np.ndarray, signal: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    chance, log_amount = special.expit(1 - signal), 6 + 0.5 * x[:, 2] + 0.3 * signal
    true_mean = (1 - chance) * np.exp(log_amount + 0.8**2 / 2)
    y = np.where(rng.random(len(x)) < chance, 0, rng.lognormal(log_amount, 0.8))
    dist, scores = against_forest(x, y)
    error, least = np.abs(dist.pmf(0) - chance[ROWS:]).mean(), dist.sample(100, seed=0).min()
    return scores | {
        "share of zeros": np.mean(y == 0),
        "mean error of P(y = 0)": error,
        "mean prediction over the true mean": dist.mean().mean() / true_mean[ROWS:].mean(),
        "least sample": least,
    }


def ratings(x: np.ndarray, signal: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    return against_forest(x, 1 + np.digitize(2 * signal + rng.logistic(size=len(x)), [-2.5, -1.5, -0.5, 1]))[1]


def censoring(x: np.ndarray, signal: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    scale = 10 * np.exp(0.5 * signal)
    time, end = scale * rng.weibull(1.5, len(x)), rng.exponential(16, len(x))
    seen, median = np.minimum(time, end), scale[ROWS:] * np.log(2) ** (1 / 1.5)
    models = {"": fit(x, seen, y_upper=np.where(time > end, np.inf, seen)[:ROWS]), ", censoring ignored": fit(x, seen)}
    errors = {label: model.predict_distribution(x[ROWS:]).quantile(0.5) / median - 1 for label, model in models.items()}
    return {"share censored": np.mean(time > end)} | {
        f"mean relative error of the median{k}": np.abs(e).mean() for k, e in errors.items()
    }


def conformal(x: np.ndarray, signal: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    from mapie.regression import SplitConformalRegressor
    from sklearn.ensemble import HistGradientBoostingRegressor

    y = signal + rng.choice([-3, 3], len(x)) + rng.normal(0, 0.4, len(x))
    model, point = (
        fit(x, y),
        HistGradientBoostingRegressor(early_stopping=True, random_state=0).fit(x[:ROWS], y[:ROWS]),
    )
    x, y = x[ROWS:], y[ROWS:]
    dist, covered = model.predict_distribution(x), []
    for _ in range(200):  # each draw calibrates on 128 rows and tests on 128 others
        own, new = rng.permutation(len(x))[:256].reshape(2, -1)
        calibration = Calibration.fit(dist[own], y[own, None], np.ones(len(own)))
        low, high = calibration.interval(dist[new], 0.9).T
        covered.append(
            [np.mean((low <= y[new]) & (y[new] <= high)), calibration.region(dist[new], 0.9).contains(y[new]).mean()]
        )
    region: Any = model.calibrate(x[:1000], y[:1000]).predict_region(x[1000:], 0.9)
    mapie = SplitConformalRegressor(point, confidence_level=0.9).conformalize(x[:1000], y[:1000])
    return {
        "coverage of 90% intervals": np.mean(covered, axis=0)[0],
        "coverage of 90% regions": np.mean(covered, axis=0)[1],
        "length of 90% regions": region.length.mean(),
        "length of MAPIE's intervals": np.diff(mapie.predict_interval(x[1000:])[1], axis=1).mean(),
    }


TASKS = {task.__name__: task for task in (counts, zeros, ratings, censoring, conformal)}


def measure(task: str, trial: int) -> list[trials.Row]:
    rng = np.random.default_rng(trial)
    x = rng.uniform(-1, 1, (2 * ROWS, 5))
    scores = TASKS[task](x, x[:, 0] + np.sin(3 * x[:, 1]) * 0.7, rng)
    return [{"measure": name, "value": value} for name, value in scores.items()]


def main() -> None:
    args = trials.parser(__doc__).parse_args()
    plan = [{"task": task, "trial": trial} for task in TASKS for trial in TRIALS]
    results = trials.run(args.out / "targets.csv", plan, measure, args.only)
    table = results.groupby(["task", "measure"], sort=False)[["value"]].mean().map("{:.4g}".format)
    publish(DOCS / "accuracy.md", "targets", table.reset_index("measure"))


if __name__ == "__main__":
    main()
