"""Trains any one Keras model of the library in the same ordinary way: `fit` with early stopping."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np

from ddn_keras import DensityModel, build_ddn
from ddn_keras.baselines import build_jbcenn, build_mdn, build_nfn

paper = partial(build_ddn, preset="paper")
BUILDERS: dict[str, Callable[..., DensityModel]] = {
    "ddn": paper,
    "ddn-dense": partial(paper, estimator="dense"),
    "ddn-no-variational": partial(paper, variational=False),
    "ddn-single-scale": partial(paper, num_scales=1),
    "mdn": build_mdn,
    "nfn": build_nfn,
    "jbcenn": build_jbcenn,
}
EPOCH_STEPS = 50
_compiled: dict[tuple[Any, ...], DensityModel] = {}


def fresh_model(name: str, num_features: int, num_targets: int, seed: int, **options: Any) -> DensityModel:
    """Compiling costs as much as a small fit, so a compiled model is given a new one's variables."""
    new = BUILDERS[name](num_features, num_targets, seed=seed, **options)
    key = (name, num_features, num_targets, options.get("learning_rate"))
    if key not in _compiled:
        _compiled.clear()
        _compiled[key] = new
        new.compile(new.optimizer, steps_per_execution=EPOCH_STEPS)
        return new
    model = _compiled[key]
    new.optimizer.build(new.trainable_variables)
    for old, value in zip(
        model.variables + model.optimizer.variables, new.variables + new.optimizer.variables, strict=True
    ):
        old.assign(np.array(value))
    return model


def validation_rows(num_rows: int, seed: int, share: float = 0.15) -> np.ndarray:
    return np.random.default_rng(seed).permutation(num_rows) < min(share * num_rows, 2000)


def fit_network(
    name: str,
    x: Any,
    y: Any,
    validation: np.ndarray,
    seed: int,
    max_steps: int = 2000,
    batch_size: int = 32,
    patience: int = 6,
    **options: Any,
) -> DensityModel:
    """Stops when the NLL of the `validation` rows has not improved for `patience` epochs of 50 steps."""
    model = fresh_model(name, x.shape[1], 1 if y.ndim == 1 else y.shape[1], seed, **options)
    model.adapt(x, y)
    reader, rng = model.reader(), np.random.default_rng(seed)
    rows = reader.batch(x[~validation], y[~validation])

    def batches() -> Iterator[Any]:
        while True:
            for index in np.resize(rng.permutation(len(rows[2])), (-(-len(rows[2]) // batch_size), batch_size)):
                yield keras.tree.map_structure(lambda values, index=index: values[index], rows)

    model.fit(
        batches(),
        epochs=max_steps // EPOCH_STEPS,
        steps_per_epoch=EPOCH_STEPS,
        validation_data=(x[validation], y[validation]),
        validation_batch_size=int(validation.sum()),
        callbacks=[keras.callbacks.EarlyStopping("val_nll", patience=patience, restore_best_weights=True)],
        shuffle=False,
        verbose=0,
    )
    return model
