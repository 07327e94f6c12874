"""One self-contained HTML page on held-out rows: a verdict, then where the model fails, then the detail."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from ddn_keras import metrics, plots
from ddn_keras.data.inputs import read_weights
from ddn_keras.distributions import Distribution
from ddn_keras.report import findings
from ddn_keras.report.findings import show
from ddn_keras.report.markup import figures, page, table, tag
from ddn_keras.tabular import DDNRegressor

IMPORTANCE_ROWS = 2_000
SHOWN = 8  # rows of a table


def render(
    model: metrics.Predictor,
    x: pd.DataFrame,
    y: pd.DataFrame,
    title: str,
    weights: pd.Series | None = None,
    exposure: np.ndarray | None = None,
) -> str:
    counts = read_weights(weights, len(x))
    counted = counts > 0
    x, y, counts = x[counted], y[counted], counts[counted]
    exposure = None if exposure is None else exposure[counted]
    dist = metrics.predict(model, x, exposure)
    marginals = {name: dist.marginal(j) for j, name in enumerate(y)}
    scored = {name: findings.score_rows(one, y[name].to_numpy(float), counts) for name, one in marginals.items()}

    parts = [tag("p", f"Judged on {len(x):,} rows. Rows that the model was trained on would flatter it.", "note")]
    for name, rows in scored.items():
        items = (tag("li", each.text, "good" if each.is_good else "bad") for each in findings.verdict(rows))
        parts += [tag("h2", f"Verdict on {name}"), "<ul>", *items, "</ul>"]
    time = _time_column(model, x)
    for name, rows in scored.items():
        parts += [tag("h2", f"Where it fails on {name}"), *_segments(rows, x)]
        parts += _periods(rows, marginals[name], x[time]) if time else []
        parts += _unfamiliar(rows, model.unfamiliar(x)) if isinstance(model, DDNRegressor) else []
        parts += _surprises(rows, x)
        parts += _shapes(rows, marginals[name], x)
    parts += _about_the_model(model, dist, x, y, counts, exposure)
    return page(title, parts)


def _time_column(model: metrics.Predictor, x: pd.DataFrame) -> str | None:
    if isinstance(model, DDNRegressor) and model.encoding_.drift:
        return model.encoding_.drift.column
    return next((name for name, cells in x.items() if cells.dtype.kind == "M" and cells.nunique() > 1), None)


def _segments(rows: pd.DataFrame, x: pd.DataFrame) -> Iterator[str]:
    segments = findings.by_segment(rows, x)
    yield tag("h3", "By segment")
    if segments.empty:
        yield tag("p", "There are too few rows to divide.")
        return
    failing = int((segments.alarm > findings.CLEAR).sum())
    yield tag("p", f"Of {len(segments)} segments, {failing or 'none'} stand(s) out from chance. These are the weakest.")
    yield _summary_table(segments.head(SHOWN))


def _periods(rows: pd.DataFrame, dist: Distribution, times: pd.Series) -> Iterator[str]:
    yield tag("h3", f"Over time, by {times.name}")
    yield _summary_table(findings.by_period(rows, times))
    yield figures((partial(plots.over_time, dist, times, rows.observed), "Predictions and outcomes."))


def _unfamiliar(rows: pd.DataFrame, flags: pd.DataFrame) -> Iterator[str]:
    yield tag("h3", "Unfamiliar rows")
    counts = flags.sum().loc[lambda counts: counts > 0].nlargest(SHOWN)
    if counts.empty:
        yield tag("p", "Every row is like those of training.")
        return
    yield tag("p", f"{flags.any(axis=1).sum():,} row(s) have a cell unlike any in training. By column:")
    yield _summary_table(
        pd.DataFrame({name: findings.summarise(rows[flags[name].to_numpy()]) for name in counts.index}).T
    )


def _surprises(rows: pd.DataFrame, x: pd.DataFrame) -> Iterator[str]:
    worst = rows.nsmallest(SHOWN, "chance")
    cells = {
        "observed": worst.observed.map(show),
        "90% interval": worst.low.map(show) + " to " + worst.high.map(show),
        "odds of one so far out": [f"1 in {1 / p:,.0f}" if p > 1e-6 else "under 1 in a million" for p in worst.chance],
    }
    yield tag("h3", "The most surprising rows")
    yield tag("p", f"Among {len(rows):,} rows, chance alone gives one at about 1 in {2 * len(rows):,}.")
    yield table(pd.DataFrame(cells).set_axis([f"row {label}" for label in x.index[worst.index]]))


def _shapes(rows: pd.DataFrame, dist: Distribution, x: pd.DataFrame) -> Iterator[str]:
    y = rows.observed.to_numpy()
    some = pd.unique(np.argsort(rows["mean"].to_numpy())[(np.array([0.1, 0.5, 0.9]) * len(x)).astype(int)])
    labels = [f"row {x.index[row]}" for row in some]
    yield tag("h3", "The shape of the predictions")
    yield figures(
        (partial(plots.densities, dist[some], y[some], labels=labels), "A low, a typical and a high prediction."),
        (partial(plots.pit_histogram, dist, y), "Flat is calibrated. A U is overconfident; a hump is too cautious."),
        (partial(plots.calibration_curve, dist, y), "A calibrated model stays mostly within the band."),
    )


def _about_the_model(
    model: metrics.Predictor,
    dist: Distribution,
    x: pd.DataFrame,
    y: pd.DataFrame,
    weights: np.ndarray,
    exposure: np.ndarray | None,
) -> Iterator[str]:
    summary = metrics.summary(dist, y, weights)
    scores = pd.DataFrame(summary["targets"]).T.map(show)
    yield tag("h2", "The model")
    yield table(scores.set_axis(["CRPS", "90% coverage", "calibration error"], axis=1))
    floor = metrics.calibration_floor(len(x))
    note = f"Negative log-likelihood: {summary['nll']:.3f}. A perfect model's calibration error is about {floor:.3f}."
    yield tag("p", note, "note")

    some = np.random.default_rng(0).permutation(len(x))[:IMPORTANCE_ROWS]
    amounts = None if exposure is None else exposure[some]
    shown = [(partial(plots.importance, model, x.iloc[some], y.iloc[some], exposure=amounts), "What it relies on.")]
    if dist.num_targets == 2:
        shown.append((partial(plots.joint_map, dist[0], y.iloc[0]), "The first row's joint density."))
    if isinstance(model, DDNRegressor):
        shown.append((partial(plots.history, model), "Training. Each kind of network keeps its best point."))
    yield figures(*shown)


def _summary_table(summaries: pd.DataFrame) -> str:
    cells = {
        "rows": summaries.rows.map("{:,.0f}".format),
        "inside the 90% interval": summaries.coverage.map("{:.0%}".format),
        "observed mean": summaries.observed.map(show),
        "predicted mean": summaries.predicted.map(show),
        "beyond chance": np.where(summaries.alarm > findings.CLEAR, "yes", "no"),
    }
    return table(pd.DataFrame(cells))
