"""What a report says: how good the predictions are, and where they fail."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from ddn_keras import metrics
from ddn_keras.distributions import Distribution

COVERAGE = 0.9
CLEAR = 3.0  # standard errors
MIN_ROWS = 20  # in a segment
MAX_LEVELS = 12
MAX_COLUMNS = 200
PERIODS = 8


@dataclass
class Finding:
    is_good: bool
    text: str


def score_rows(dist: Distribution, y: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """For one target. `central` is whether a row is in the middle 90%, with ties broken at random."""
    low, high = dist.interval(COVERAGE).T
    below, above = dist.marginal_tails(y)
    columns = {"observed": y, "mean": dist.mean(), "low": low, "high": high, "weight": weights, "crps": dist.crps(y)}
    columns["std"] = dist.std()
    columns["covered"] = (low <= y) & (y <= high)
    columns["central"] = np.abs(metrics.pit(dist, y) - 0.5) <= COVERAGE / 2
    columns["chance"] = np.minimum(below, above)[:, 0]
    return pd.DataFrame(columns)


def verdict(rows: pd.DataFrame) -> list[Finding]:
    return [_judge_skill(rows), _judge_intervals(rows), _judge_total(rows)]


def summarise(rows: pd.DataFrame) -> dict[str, float]:
    """`alarm` is by how many standard errors the coverage falls short or the total is off, whichever is more."""
    coverage = np.average(rows.covered, weights=rows.weight)
    return {
        "rows": len(rows),
        "coverage": coverage,
        "observed": np.average(rows.observed, weights=rows.weight),
        "predicted": np.average(rows["mean"], weights=rows.weight),
        "alarm": max((COVERAGE - coverage) / _coverage_error(rows), abs(_bias_in_errors(rows))),
    }


def by_segment(rows: pd.DataFrame, x: pd.DataFrame) -> pd.DataFrame:
    """Each column's quarters or commonest levels, the most alarming first."""
    segments = {}
    for name, cells in x.iloc[:, :MAX_COLUMNS].items():
        for label, own in rows.groupby(_labels(cells, 4).to_numpy()):
            if MIN_ROWS <= len(own) < len(rows):
                segments[f"{name}: {label}"] = summarise(own)
    return _as_table(segments).sort_values("alarm", ascending=False)


def by_period(rows: pd.DataFrame, times: pd.Series) -> pd.DataFrame:
    labels = _labels(times, int(np.clip(len(rows) // MIN_ROWS, 1, PERIODS)), 0)
    order = np.argsort(times.rank().to_numpy())
    periods = rows.iloc[order].groupby(labels.to_numpy()[order], sort=False)
    return _as_table({str(label): summarise(own) for label, own in periods})


def _as_table(summaries: dict[str, dict[str, float]]) -> pd.DataFrame:
    return pd.DataFrame(summaries, ["rows", "coverage", "observed", "predicted", "alarm"]).T


def _labels(cells: pd.Series, slices: int, few: int = 6) -> pd.Series:
    cells = cells.reset_index(drop=True)
    if cells.dtype.kind in "iufM" and cells.nunique() > few:
        groups = cells.groupby(np.floor((cells.rank(method="min") - 1) * slices / cells.count()))
        names = groups.min().map(show) + " to " + groups.max().map(show)
        return groups.ngroup().map(dict(enumerate(names))).fillna("missing")
    text = cells.astype(object).map(show)
    return text.where(text.isin(text.value_counts().index[:MAX_LEVELS]), "other")


def show(cell: object) -> str:
    if pd.isna(cell) or cell == "":
        return "missing"
    if isinstance(cell, pd.Timestamp):
        return f"{cell:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    if isinstance(cell, float | np.floating):
        return f"{cell:,.0f}" if abs(float(cell)) >= 10_000 else f"{cell:.4g}"
    return str(cell)


def _judge_skill(rows: pd.DataFrame) -> Finding:
    """Against the spread of these very rows' targets, which is the best that can be done without features."""
    blind = _blind_crps(rows.observed.to_numpy(), rows.weight.to_numpy())
    gain = 1 - np.average(rows.crps, weights=rows.weight) / (np.average(blind, weights=rows.weight) or np.nan)
    if metrics.is_clearly_positive(blind - rows.crps.to_numpy(), rows.weight):
        return Finding(True, f"The model's error (CRPS) is {gain:.0%} lower than with no features.")
    if gain < -0.05:
        return Finding(False, f"The model's error (CRPS) is {-gain:.0%} higher than with no features.")
    return Finding(False, "The features do not help: the model is not clearly better than one without them.")


def _judge_intervals(rows: pd.DataFrame) -> Finding:
    covered = np.average(rows.covered, weights=rows.weight)
    margin = max(2.5 * _coverage_error(rows), 0.02)
    figure = f"{covered:.0%} of the rows fall inside their 90% interval"
    if covered < COVERAGE - margin:
        return Finding(False, f"The intervals are too narrow: only {figure}.")
    if np.average(rows.central, weights=rows.weight) > COVERAGE + margin:
        return Finding(False, f"The intervals hold, but are wider than they need be: {figure}.")
    return Finding(True, f"The intervals hold: {figure}.")


def _judge_total(rows: pd.DataFrame) -> Finding:
    predicted = rows.weight @ rows["mean"]
    observed = rows.weight @ rows.observed
    figure = f"the predicted means sum to {show(predicted)}, against {show(observed)} observed"
    if abs(_bias_in_errors(rows)) <= CLEAR:
        return Finding(True, f"The totals add up, to within chance: {figure}.")
    return Finding(False, f"The total is too {'high' if predicted > observed else 'low'}: {figure}.")


def _blind_crps(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    levels = (np.arange(200) + 0.5) / 200
    quantiles = np.quantile(y, levels, weights=weights, method="inverted_cdf")
    losses = ((y - quantile) * (level - (y < quantile)) for level, quantile in zip(levels, quantiles, strict=True))
    return 2 * sum(losses, np.zeros(len(y))) / len(levels)


def _coverage_error(rows: pd.DataFrame) -> float:
    return stats.bernoulli.std(COVERAGE) * np.linalg.norm(rows.weight) / rows.weight.sum()


def _bias_in_errors(rows: pd.DataFrame) -> float:
    """A sample that happens to lack a rare large value understates its own noise, so the model's has a say too."""
    misses = (rows["mean"] - rows.observed).to_numpy()
    expected = np.linalg.norm(rows.weight * rows["std"]) / rows.weight.sum()
    return np.average(misses, weights=rows.weight) / max(metrics.standard_error(misses, rows.weight), expected, 1e-300)
