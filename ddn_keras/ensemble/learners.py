"""The teachers that are not networks. Each predicts the centre of one target's latent variable, fold by fold."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from threadpoolctl import threadpool_limits

from ddn_keras.ensemble.gaussian_process import fit_process

MIN_ROWS = 30
MAX_CELLS = 1_000_000
MAX_FEATURES = 64
NUM_TREES = 96  # in all folds together

Learner = Callable[[np.ndarray], np.ndarray]  # from features to `(rows, folds)`


class Examples(NamedTuple):
    """In random order. `trains_on` is `(rows, folds)`."""

    x: np.ndarray
    z: np.ndarray
    trains_on: np.ndarray


def fit_learners(
    names: tuple[str, ...], examples: Examples, gains: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> list[Learner]:
    """They see the features with the highest `gains`, and the rows in proportion to their `weights`."""
    chosen = np.sort(np.argsort(-gains)[:MAX_FEATURES])
    kept = np.flatnonzero(rng.random(len(weights)) * np.quantile(weights, 0.9) <= weights)
    rows = rng.permutation(kept)[: MAX_CELLS // len(chosen)]
    if not names or examples.trains_on[rows].sum(axis=0).min() < MIN_ROWS:
        return []
    own = Examples(examples.x[np.ix_(rows, chosen)], examples.z[rows], examples.trains_on[rows])
    return [partial(_on_columns, FITTERS[name](own, int(rng.integers(2**31))), chosen) for name in names]


def _on_columns(learner: Learner, chosen: np.ndarray, x: np.ndarray) -> np.ndarray:
    return learner(x[:, chosen])


def _fit_process(examples: Examples, seed: int) -> Learner:
    """It is tuned on the rows that no fold leaves out, if there are enough."""
    x, z, trains_on = examples
    shared = (~trains_on).sum(axis=1) == 0
    with threadpool_limits(1):  # on matrices this small, threads only wait for each other
        return fit_process(x, z, trains_on, shared if shared.sum() >= max(MIN_ROWS, len(x) / 4) else trains_on[:, 0])


def _fit_forest(examples: Examples, seed: int) -> Learner:
    x, z, trains_on = examples
    trees = max(NUM_TREES // trains_on.shape[1], 16)
    leaf = len(x) // 50_000 + 1
    forests = [
        ExtraTreesRegressor(trees, min_samples_leaf=leaf, max_features=0.5, n_jobs=-1, random_state=seed + fold)
        for fold in range(trains_on.shape[1])
    ]
    for forest, own in zip(forests, trains_on.T, strict=True):
        forest.fit(x[own], z[own]).set_params(n_jobs=1)  # threads would add up the trees in any order
    return lambda new: np.column_stack([forest.predict(new) for forest in forests])


FITTERS = {"process": _fit_process, "forest": _fit_forest}
