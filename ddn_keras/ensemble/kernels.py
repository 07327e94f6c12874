"""Two kernel regressions that learn their own distance between rows. They are teachers only, and are never saved.

scikit-learn's Gaussian process keeps a matrix for each feature, which makes it far too slow for this.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize
from sklearn.metrics.pairwise import euclidean_distances

TUNING_ROWS = 500
MAX_ROWS = 2_500
BLOCK_ROWS = 256  # whose distances stay in the processor's cache
METRIC_ROUNDS = 3
NOISES = 10 ** np.arange(-3, 1, 0.5)


def matern(distances: np.ndarray) -> np.ndarray:
    return (1 + distances) * np.exp(-distances)


def laplace(distances: np.ndarray) -> np.ndarray:
    return np.exp(-distances)


@dataclass
class Kernel:
    """The covariance of two rows is `shape(|(a - b) @ metric|)`, and each row has `noise` of its own."""

    shape: Callable[[np.ndarray], np.ndarray]
    metric: np.ndarray
    noise: float

    def fit(self, x: np.ndarray, z: np.ndarray, trains_on: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A function from features to each fold's prediction. The rows are in random order."""
        points = x[:MAX_ROWS] @ self.metric
        centre = z.mean()
        covariance = self.shape(euclidean_distances(points)) + self.noise * np.eye(len(points))
        coefficients = np.zeros((len(points), trains_on.shape[1]))
        for fold, own in enumerate(map(np.flatnonzero, trains_on[:MAX_ROWS].T)):
            coefficients[own, fold] = linalg.cho_solve(linalg.cho_factor(covariance[np.ix_(own, own)]), z[own] - centre)
        squares = np.square(points).sum(axis=1)

        def predict_block(rows: np.ndarray) -> np.ndarray:
            squared = np.square(rows).sum(axis=1)[:, None] + squares - 2 * rows @ points.T
            return self.shape(np.sqrt(np.abs(squared))) @ coefficients

        def predict(new: np.ndarray) -> np.ndarray:
            blocks = np.array_split(new @ self.metric, len(new) // BLOCK_ROWS + 1)
            return centre + np.concatenate([predict_block(block) for block in blocks])

        return predict


def tune_process(x: np.ndarray, z: np.ndarray) -> Kernel:
    """A Gaussian process with a length for each feature, by its marginal likelihood."""
    x = x[:TUNING_ROWS].astype(float)
    z = z[:TUNING_ROWS] - z.mean()
    size, width = x.shape

    def loss_and_gradient(logs: np.ndarray) -> tuple[float, np.ndarray]:
        points = x * np.exp(logs[:-1])
        noise = np.exp(logs[-1])
        distances = euclidean_distances(points)
        factor = linalg.cholesky(matern(distances) + noise * np.eye(size), lower=True)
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
    return Kernel(matern, np.diag(np.exp(logs[:-1])), np.exp(logs[-1]))


def tune_rotated(x: np.ndarray, z: np.ndarray) -> Kernel:
    """Stretches the space along the fit's own gradients, which finds rotations (Radhakrishnan and others, 2024)."""
    x = x[:TUNING_ROWS].astype(float)
    z = z[:TUNING_ROWS] - z.mean()
    metric = np.eye(x.shape[1])
    for _ in range(METRIC_ROUNDS):
        distances = euclidean_distances(x @ metric)
        length = 3 * distances.mean() + 1e-9
        covariance = laplace(distances / length)
        noise, coefficients = _best_ridge(covariance, z)
        kernel = Kernel(laplace, metric / length, noise)
        pulls = np.where(distances > 1e-4 * length, covariance / (distances + 1e-12), 0.0) * coefficients
        gradients = (x * pulls.sum(axis=1)[:, None] - pulls @ x) @ metric @ metric.T
        strengths, directions = linalg.eigh(gradients.T @ gradients)
        metric = directions * np.sqrt(np.maximum(strengths, 0) / (strengths.max() + 1e-30))
    return kernel


def _best_ridge(covariance: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray]:
    """The noise with the least leave-one-out error, and its coefficients."""
    values, vectors = linalg.eigh(covariance, driver="evd")
    gains = 1 / (values[:, None] + NOISES)
    coefficients = vectors @ (gains * (vectors.T @ z)[:, None])
    best = np.square(coefficients / (np.square(vectors) @ gains)).mean(axis=0).argmin()
    return NOISES[best], coefficients[:, best]
