"""Measures, on held-out rows, how much wider the answers must be for rows unlike those of training."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ddn_keras.data.columns import ONE_HOT_LEVELS, Category
from ddn_keras.data.encoding import Drift, Encoding
from ddn_keras.data.reader import Scaled, join_rows
from ddn_keras.models.held_out import LOG_WIDENINGS, Answers, Questions

BLANKED_ROWS = 8_192  # for all columns together
ROWS_A_COLUMN = (16, 512)  # the least and the most
COVERAGE = 0.9
MIN_GAIN = 1.5  # standard errors, for a column's levels to be worth storing


@dataclass
class Panel:
    """The ensemble as it answers about held-out rows: the kinds of one fold, mixed in these `shares`."""

    ask: Callable[[Questions], Answers]
    shares: np.ndarray

    def moments(self, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        """The latent variables' means and variances, `(rows, targets)`."""
        quantiles = answers.latent_quantiles
        mean = np.einsum("k,rkt->rt", self.shares, quantiles.mean(axis=-1))
        variance = np.einsum("k,rkt->rt", self.shares, np.square(quantiles - mean[:, None, :, None]).mean(axis=-1))
        return mean, variance

    def log_likelihoods(self, rows: Questions) -> np.ndarray:
        as_they_are = self.ask(rows).log_likelihoods[:, np.abs(LOG_WIDENINGS).argmin()].sum(axis=-1)
        return np.log(np.exp(as_they_are, dtype=float) @ self.shares + 1e-300)


def measure_columns(encoding: Encoding, panel: Panel, rows: Questions, rng: np.random.Generator) -> None:
    """Sets each column's `variance`: how far the answers move when it is unknown, and so by how much they then err."""
    used = [
        (c, place)
        for c, place in zip(encoding.columns, encoding.feature_slices(), strict=True)
        if c.kind.holds != "nothing"
    ]
    size = int(np.clip(BLANKED_ROWS // (len(used) + 1), *ROWS_A_COLUMN))
    rows = rows.take(rng.permutation(len(rows.weights))[:size])
    mean, variance = panel.moments(panel.ask(rows))
    at_once = max(2_048 // len(mean), 1)
    for start in range(0, len(used), at_once):
        columns = used[start : start + at_once]
        blanked = [_with_features(rows, place, np.ravel(column.encode(column.unknown()))) for column, place in columns]
        means, variances = (np.split(each, len(columns)) for each in panel.moments(panel.ask(join_rows(blanked))))
        for (column, _), blank_mean, blank_variance in zip(columns, means, variances, strict=True):
            moved = np.average(np.square(blank_mean - mean), axis=0, weights=rows.weights)
            narrowed = np.average(variance - blank_variance, axis=0, weights=rows.weights)
            column.variance = (moved + np.maximum(narrowed, 0)).tolist()


def forget_useless_levels(encoding: Encoding, panel: Panel, rows: Questions) -> None:
    """A column of many levels is often one of names or addresses. The model's file lists them only if they help."""
    before = None
    for column, place in zip(encoding.columns, encoding.feature_slices(), strict=True):
        if not isinstance(column, Category) or len(column.levels) <= ONE_HOT_LEVELS:
            continue
        usual = rows.x.values[:, place].mean(axis=0)
        without = _with_features(rows, place, usual)
        before = panel.log_likelihoods(rows) if before is None else before
        after = panel.log_likelihoods(without)
        gain = np.average(before - after, weights=rows.weights)
        error = np.sqrt(np.average(np.square(before - after - gain), weights=rows.weights) / rows.weights.sum())
        if gain <= MIN_GAIN * error:
            column.forget_levels(usual)
            rows = without  # so that, of two columns that say the same, one stays
            before = after


def measure_drift(column: str, panel: Panel, rows: Questions, elapsed: np.ndarray) -> Drift:
    """`rows` are the later ones, asked of the probe, and `elapsed` is the time of each since its last training row."""
    answers = panel.ask(rows)
    mean, variance = panel.moments(answers)
    low, high = np.einsum("k,rkte->ert", panel.shares, answers.latent_quantiles[..., [1, -2]])
    start, end = np.moveaxis(answers.latent_ends.astype(float), -1, 0)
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
