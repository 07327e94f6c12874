"""A model's queries as TensorFlow operations, from raw inputs to answers in float64. Both exports are made of them."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import tensorflow as tf
from keras import ops, tree

from ddn_keras.data import exposure
from ddn_keras.data.columns import Category
from ddn_keras.data.encoding import Encoding, Values
from ddn_keras.data.reader import Scaled, standardize
from ddn_keras.distributions.families.joint import Family, marginals
from ddn_keras.distributions.families.univariate import Univariate
from ddn_keras.distributions.support import Scaling
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.saving.export import Exportable

xp = tf.experimental.numpy

CHUNK_FLOATS = 2**22
ARGUMENTS = ("y", "levels", "num_samples", "seed")


class Server:
    """`specs` are the inputs of `forward`, by column: codes for `categories`, and as a rule float64 for all else."""

    def __init__(self, model: Exportable, encoding: Encoding | None) -> None:
        self.model = model
        self.encoding = encoding
        self.reader = model.reader()
        self.num_targets = len(self.reader.scalings)
        self.categories = {c.name: c for c in (encoding.columns if encoding else ()) if isinstance(c, Category)}
        if encoding:
            names = encoding.names + [exposure.KEY] * bool(encoding.exposure)
            self.specs = {
                name: tf.TensorSpec([None], "int64" if name in self.categories else "float64") for name in names
            }
        else:
            dtype = None if self.reader.feature_statistics is None else "float64"
            named = {spec.name if tree.is_nested(self.reader.inputs) else "x": spec for spec in model.inputs}
            self.specs = {name: tf.TensorSpec(spec.shape, dtype or spec.dtype) for name, spec in named.items()}
        # A request is answered this many rows at a time, so that its memory does not grow with its rows.
        self.chunk_rows = max(CHUNK_FLOATS // (model.row_cost() * (1 if self.num_targets == 1 else 64)), 16)
        self.y_spec = tf.TensorSpec((None,) if self.num_targets == 1 else (None, self.num_targets), "float64")

    def forward(self, cells: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The arguments of the model's `family`."""
        variance = None
        if self.encoding:
            values = dict(zip(self.specs, cells, strict=True))
            x = _features(self.encoding, values)
            variance = self.encoding.added_variance(values, xp)
        else:
            x = tree.pack_sequence_as(self.reader.inputs, cells)
        if self.reader.feature_statistics is not None:
            x = tf.debugging.check_numerics(x, "The features must be finite")
            x = Scaled(tf.ensure_shape(standardize(x, self.reader.feature_statistics, xp), self.reader.inputs.shape))
        return ops.cast(self.model(x, training=False), "float32"), variance

    def interval_levels(self, coverage: Tensor) -> Tensor:
        """`(2, targets)`: the levels of the calibrated interval's ends."""
        assert self.model.calibration
        tails = self.model.calibration.tail_levels(coverage, xp)
        return tf.stack([tails, 1 - tails])


class Chunk:
    """The distributions of some `rows` of a request of `total` rows. With several targets, they are the last axis."""

    def __init__(self, family: Family, scalings: Iterable[Scaling], rows: Tensor, total: Tensor) -> None:
        self.family = family
        self.scalings = list(scalings)
        self.rows = rows
        self.total = total

    @cached_property
    def marginals(self) -> list[Univariate]:
        return marginals(self.family)

    def mean(self) -> Tensor:
        pairs = zip(self.scalings, self.marginals, strict=True)
        return _by_target([scaling.offset + scaling.scale * tf.cast(one.mean(), "float64") for scaling, one in pairs])

    def log_prob(self, y: Tensor) -> Tensor:
        units = sum(scaling.log_unit(values, xp) for scaling, values in zip(self.scalings, self._own(y), strict=True))
        return tf.cast(self.family.log_prob(_by_target(self._scaled(y)))[:, 0], "float64") + units

    def cdf(self, y: Tensor) -> Tensor:
        below = [one.tails(values)[0][:, 0] for one, values in zip(self.marginals, self._scaled(y), strict=True)]
        return tf.cast(_by_target(below), "float64")

    def quantile(self, levels: Tensor) -> Tensor:
        """`levels` are `(g,)`, or `(g, targets)`."""
        log_odds = tf.cast(tf.clip_by_value(tf.math.log(levels / (1 - levels)), -80, 80), "float32")
        quantiles = []
        for j, (scaling, one) in enumerate(zip(self.scalings, self.marginals, strict=True)):
            own = log_odds if levels.shape.rank == 1 else log_odds[:, j]
            quantiles.append(scaling.to_raw(one.invert(tf.tile(own[None], [tf.size(self.rows), 1])), xp))
        return _by_target(quantiles)

    def as_interval(self, ends: Tensor, levels: Tensor) -> Tensor:
        """From the `quantile` at `Server.interval_levels` to the form of `predict_interval`."""
        is_open = levels[0] <= 0
        if len(self.scalings) == 1:
            return tf.where(is_open, np.array([-np.inf, np.inf]), ends)
        return tf.where(is_open[:, None], np.array([-np.inf, np.inf]), tf.transpose(ends, (0, 2, 1)))

    def sample(self, num_samples: Tensor, seed: Tensor) -> Tensor:
        shape = [tf.size(self.rows), num_samples, len(self.scalings) + 1]
        uniform = tf.random.stateless_uniform(shape, [seed, tf.reduce_sum(self.rows[:1])], 1e-12, 1, "float64")
        draws = self.family.draw(tf.cast(tf.math.log(uniform / (1 - uniform)), "float32"))
        pairs = zip(self.scalings, self._columns(draws), strict=True)
        return _by_target([scaling.to_raw(values, xp) for scaling, values in pairs])

    def _own(self, y: Tensor) -> list[Tensor]:
        """Each target's values for these rows. One row of `y` serves all."""
        y = tf.broadcast_to(y, [self.total, *y.shape[1:]])
        return self._columns(tf.debugging.check_numerics(tf.gather(y, self.rows), "y must be finite"))

    def _scaled(self, y: Tensor) -> list[Tensor]:
        pairs = zip(self.scalings, self._own(y), strict=True)
        return [scaling.to_scaled(values, xp)[:, None] for scaling, values in pairs]

    def _columns(self, values: Tensor) -> list[Tensor]:
        return [values] if len(self.scalings) == 1 else tf.unstack(values, len(self.scalings), axis=-1)


def input_keys(names: Iterable[str], taken: Iterable[str] = ARGUMENTS) -> dict[str, str]:
    """Each column's name in an export. TensorFlow allows few characters, and some names are `taken`."""
    used = set(taken)
    keys = {}
    for name in names:
        key = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")
        key = key if key[:1].isalpha() else f"x_{key}"
        while key.lower() in used:
            key += "_"
        used.add(key.lower())
        keys[name] = key
    return keys


def _by_target(answers: list[Tensor]) -> Tensor:
    return answers[0] if len(answers) == 1 else tf.stack(answers, axis=answers[0].shape.rank or -1)


def _features(encoding: Encoding, values: Values) -> Tensor:
    features = [each for column in encoding.columns for each in column.encode(values[column.name], xp, _interpolate)]
    features = features or [tf.zeros(tf.shape(values[encoding.names[0]]), "float64")]
    if encoding.exposure:
        features.append(encoding.exposure.encode(values[exposure.KEY], xp))
    return tf.stack(features, axis=1)


def _interpolate(x: Tensor, knots: list[float], values: list[float]) -> Tensor:
    """`np.interp`, as a sum of ramps."""
    passed = tf.minimum(tf.maximum(x[:, None] - np.array(knots[:-1]), 0), np.diff(knots))
    return values[0] + tf.reduce_sum(passed * (np.diff(values) / np.diff(knots)), axis=1)
