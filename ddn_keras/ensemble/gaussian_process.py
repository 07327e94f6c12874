"""A Gaussian process with a Matérn kernel and a length for each feature. It is a teacher only, and is never saved.

scikit-learn's keeps a matrix for each feature, which makes it far too slow for this.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, optimize
from sklearn.metrics.pairwise import euclidean_distances

TUNING_ROWS = 500
MAX_ROWS = 2_500
BLOCK_ROWS = 64  # whose distances stay in the processor's cache


def fit_process(
    x: np.ndarray, z: np.ndarray, trains_on: np.ndarray, tuned_on: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from features to each fold's prediction. The rows are in random order."""
    centre = z.mean()
    lengths, noise = _tune(x[tuned_on][:TUNING_ROWS].astype(float), z[tuned_on][:TUNING_ROWS] - centre)
    points = x[:MAX_ROWS] / lengths
    covariance = _matern(euclidean_distances(points)) + noise * np.eye(len(points))
    coefficients = np.zeros((len(points), trains_on.shape[1]))
    for fold, own in enumerate(map(np.flatnonzero, trains_on[:MAX_ROWS].T)):
        coefficients[own, fold] = linalg.cho_solve(linalg.cho_factor(covariance[np.ix_(own, own)]), z[own] - centre)
    squares = np.square(points).sum(axis=1)

    def predict_block(rows: np.ndarray) -> np.ndarray:
        squared = np.square(rows).sum(axis=1)[:, None] + squares - 2 * rows @ points.T
        return _matern(np.sqrt(np.abs(squared))) @ coefficients

    def predict(new: np.ndarray) -> np.ndarray:
        blocks = np.array_split(new / lengths, len(new) // BLOCK_ROWS + 1)
        return centre + np.concatenate([predict_block(block) for block in blocks])

    return predict


def _matern(distances: np.ndarray) -> np.ndarray:
    return (1 + distances) * np.exp(-distances)


def _tune(x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, float]:
    """The lengths and the noise's share of the variance, by the marginal likelihood."""
    size, width = x.shape

    def loss_and_gradient(logs: np.ndarray) -> tuple[float, np.ndarray]:
        points = x * np.exp(logs[:-1])
        noise = np.exp(logs[-1])
        distances = euclidean_distances(points)
        factor = linalg.cholesky(_matern(distances) + noise * np.eye(size), lower=True)
        inverse = linalg.lapack.dpotri(factor, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        coefficients = inverse @ z
        variance = z @ coefficients / size + 1e-12
        by_entry = (inverse - np.outer(coefficients, coefficients) / variance) / 2
        slopes = -by_entry * np.exp(-distances)
        by_length = 2 * (np.square(points).T @ slopes.sum(axis=1) - (points * (slopes @ points)).sum(axis=0))
        unevenness = logs[:-1] - logs[:-1].mean()  # a weak prior that the lengths are alike
        loss = size / 2 * np.log(variance) + np.log(np.diag(factor)).sum() + unevenness @ unevenness / 8
        return loss / 20, np.append(by_length + unevenness / 4, np.trace(by_entry) * noise) / 20

    start = np.append(np.full(width, np.log(0.7 / np.sqrt(width))), -2.0)
    bounds = [(-8, 3)] * width + [(-10, 3)]
    logs = optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds, options={"maxfun": 16}).x
    return np.exp(-logs[:-1]), np.exp(logs[-1])
