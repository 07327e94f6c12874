"""Measures, on held-out rows, how much wider the answers must be for rows unlike those of training."""

import numpy as np

from ddn_keras.data.columns import ONE_HOT_LEVELS, Category
from ddn_keras.data.encoding import Drift, Encoding
from ddn_keras.data.reader import Scaled, join_rows
from ddn_keras.ensemble.teachers import Teachers
from ddn_keras.models.held_out import Questions

BLANKED_ROWS = 2_048  # for all columns together
ROWS_A_COLUMN = (16, 256)  # the least and the most
COVERAGE = 0.9
FIFTH_PERCENTILE = (0.58, 0.42)  # of a logistic, from its quantiles at the first two of `held_out.LEVELS`
MIN_GAIN = 1.5  # standard errors, for a column's levels to be worth storing


def measure_columns(encoding: Encoding, teachers: Teachers, rows: Questions, rng: np.random.Generator) -> None:
    """Sets each column's `variance`: how far the answers move when it is unknown, and so by how much they then err."""
    used = [
        (c, place)
        for c, place in zip(encoding.columns, encoding.feature_slices(), strict=True)
        if c.kind.holds != "nothing"
    ]
    size = int(np.clip(BLANKED_ROWS // (len(used) + 1), *ROWS_A_COLUMN))
    rows = rows.take(rng.permutation(len(rows.weights))[:size])
    mean, variance = teachers.moments(teachers.ask(rows))
    at_once = max(2_048 // len(mean), 1)
    for start in range(0, len(used), at_once):
        columns = used[start : start + at_once]
        blanked = [_with_features(rows, place, np.ravel(column.encode(column.unknown()))) for column, place in columns]
        means, variances = (np.split(each, len(columns)) for each in teachers.moments(teachers.ask(join_rows(blanked))))
        for (column, _), blank_mean, blank_variance in zip(columns, means, variances, strict=True):
            moved = np.average(np.square(blank_mean - mean), axis=0, weights=rows.weights)
            narrowed = np.average(variance - blank_variance, axis=0, weights=rows.weights)
            column.variance = (moved + np.maximum(narrowed, 0)).tolist()


def forget_useless_levels(encoding: Encoding, teachers: Teachers, rows: Questions) -> None:
    """A column of many levels is often one of names or addresses. The model's file lists them only if they help."""
    before = None
    for column, place in zip(encoding.columns, encoding.feature_slices(), strict=True):
        if not isinstance(column, Category) or len(column.levels) <= ONE_HOT_LEVELS:
            continue
        usual = rows.x.values[:, place].mean(axis=0)
        without = _with_features(rows, place, usual)
        before = teachers.log_likelihoods(rows) if before is None else before
        after = teachers.log_likelihoods(without)
        gain = np.average(before - after, weights=rows.weights)
        error = np.sqrt(np.average(np.square(before - after - gain), weights=rows.weights) / rows.weights.sum())
        if gain <= MIN_GAIN * error:
            column.forget_levels(usual)
            rows = without  # so that, of two columns that say the same, one stays
            before = after


def measure_drift(column: str, teachers: Teachers, rows: Questions, elapsed: np.ndarray) -> Drift:
    """`rows` are the later ones, asked of the probe, and `elapsed` is the time of each since its last training row."""
    answers = teachers.ask(rows)
    mean, variance = teachers.moments(answers)
    quantiles = np.einsum("k,rktl->lrt", teachers.shares, answers.latent_quantiles)
    low = np.tensordot(FIFTH_PERCENTILE, quantiles[:2], 1)
    high = np.tensordot(FIFTH_PERCENTILE, quantiles[:-3:-1], 1)
    start = rows.latents.seen.low[..., 0].astype(float)
    end = rows.latents.seen.high[..., 0].astype(float)
    # By how much each row's interval must be stretched to reach its target, and the variance that does so.
    stretch = np.maximum((start - mean) / np.maximum(high - mean, 1e-6), (mean - end) / np.maximum(mean - low, 1e-6))
    needed = variance * (np.square(np.maximum(stretch, 1)) - 1) / Drift.growth(elapsed / elapsed.max())[:, None]
    added = np.quantile(needed, COVERAGE, axis=0, weights=rows.weights, method="inverted_cdf")
    coverage = np.average(stretch <= 1, axis=0, weights=rows.weights)
    return Drift(column, float(elapsed.max()), len(elapsed), coverage.tolist(), added.tolist())


def _with_features(rows: Questions, place: slice, features: np.ndarray) -> Questions:
    x = rows.x.values.copy()
    x[:, place] = features
    return rows._replace(x=Scaled(x))
