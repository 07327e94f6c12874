"""Tasks with one feature, `x ~ U(-1, 1)`, and a known conditional density."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


class Toy(ABC):
    """A task to draw rows from, and the true density to score against."""

    num_targets = 1

    def sample(self, num_rows: int, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Features `(n, 1)` and targets, `(n,)` or `(n, num_targets)`."""
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, num_rows)
        return x[:, None], self._draw(x, rng)

    def pdf(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        """The true density of each row's `y`, `(n,)`."""
        return self._density(np.ravel(x), np.asarray(y) if self.num_targets > 1 else np.ravel(y))

    def pdf_grid(self, x: ArrayLike, grid: ArrayLike) -> np.ndarray:
        """The true density of every row at each of `g` points, `(n, g)`."""
        return self._density(np.reshape(x, (-1, 1)), np.asarray(grid)[None])

    @abstractmethod
    def _draw(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def _density(self, x: np.ndarray, y: np.ndarray) -> np.ndarray: ...


class M2U(Toy):
    """The paper's equal mixture of `U(-5 + x, -1 + x)` and `U(1 - x, 5 - x)`."""

    def _draw(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.choice([-1, 1], len(x)) * rng.uniform(1 - x, 5 - x)

    def _density(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return stats.uniform.pdf(np.abs(y), 1 - x, 4) / 2


class MNG(Toy):
    """The paper's mixture of `0.7 N(-1 + x, sd = 1 + 0.2 x)` and `0.3 (Gamma(1, 1) + 1 - x)`."""

    def _draw(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        normal, gamma = rng.normal(x - 1, 1 + 0.2 * x), rng.exponential(size=len(x)) + 1 - x
        return np.where(rng.random(len(x)) < 0.7, normal, gamma)

    def _density(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 0.7 * stats.norm.pdf(y, x - 1, 1 + 0.2 * x) + 0.3 * stats.expon.pdf(y, 1 - x)


class Banana(Toy):
    """Two targets along a parabola that `x` bends: `a ~ N(x, 1)`, `b ~ N(x (a - x)^2 / 2, sd = 0.5)`."""

    num_targets = 2

    def _draw(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        a = rng.normal(x)
        return np.stack([a, rng.normal(x * (a - x) ** 2 / 2, 0.5)], axis=-1)

    def _density(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        a, b = y[..., 0], y[..., 1]
        return stats.norm.pdf(a, x) * stats.norm.pdf(b, x * (a - x) ** 2 / 2, 0.5)


TOYS: dict[str, Toy] = {"m2u": M2U(), "mng": MNG(), "banana": Banana()}
