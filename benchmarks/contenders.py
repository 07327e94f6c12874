"""The library's own models, with the same `fit` and `scores` as the peers."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.networks import fit_network, validation_rows
from ddn_keras import DDNRegressor, Distribution, metrics


def scores(dist: Distribution, y: Any) -> dict[str, float]:
    nll = -metrics.log_likelihood(dist, y)
    return {"nll": nll, "crps": metrics.crps(dist, y), "coverage": metrics.coverage(dist, y)}


class Estimator:
    def __init__(self, quality: str = "standard") -> None:
        self.quality = quality

    def fit(self, x: Any, y: Any, seed: int, **kwargs: Any) -> "Estimator":
        self.model: Any = DDNRegressor(self.quality, random_state=seed, verbose=False).fit(x, y, **kwargs)
        return self

    def scores(self, x: Any, y: Any) -> dict[str, float]:
        return scores(self.model.predict_distribution(x), y)


class Network(Estimator):
    """One network at its default settings, stopped early on a tenth of the rows."""

    def __init__(self, name: str) -> None:
        self.name = name

    def fit(self, x: Any, y: Any, seed: int, **kwargs: Any) -> "Network":
        held = validation_rows(len(x), seed, 0.1)
        batch_size = int(np.clip(2 ** np.round(np.log2(len(x) / 25)), 32, 128))
        self.model = fit_network(self.name, x, y, held, seed, max_steps=3000, batch_size=batch_size)
        return self


OURS = {
    "mdn": partial(Network, "mdn"),
    "paper-preset": partial(Network, "ddn"),
    "fast": partial(Estimator, "fast"),
    "standard": Estimator,
    "best": partial(Estimator, "best"),
}
