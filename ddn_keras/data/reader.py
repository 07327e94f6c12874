"""Turns batches in a user's form into a Keras model's, scaling them while they are still in float64."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import pandas as pd
from keras import tree
from numpy.typing import ArrayLike

from ddn_keras.data import inputs
from ddn_keras.data.encoding import Encoding
from ddn_keras.distributions.observations import Labels, Targets
from ddn_keras.distributions.support import LARGEST, Scaling
from ddn_keras.distributions.tensors import Tensor, clip
from ddn_keras.io import frames

Features: TypeAlias = Tensor  # an array, or a tuple or dict of them, as the model's inputs are arranged


class Scaled(NamedTuple):
    """Features that are standardised already."""

    values: Tensor


@dataclass
class Reader:
    """`member_mask`, if there is one, says for each raw row which of the `members` train on it."""

    inputs: keras.KerasTensor  # the model's symbolic inputs
    censored: bool
    feature_names: inputs.Names
    target_names: inputs.Names
    feature_statistics: np.ndarray | None  # None if the features reach an encoder as they are
    scalings: Sequence[Scaling]
    encoding: Encoding | None = None
    members: int = 1
    member_mask: Callable[[Features, Labels], np.ndarray] | None = None

    def raw_features(self, x: frames.Table) -> Features:
        x = frames.as_pandas(x)
        if self.encoding:
            return self.encoding.features(self.encoding.read(x))
        if isinstance(self.inputs, Mapping):
            if not isinstance(x, Mapping | pd.DataFrame):
                raise ValueError(f"`x` must be a dict or a DataFrame with the keys {list(self.inputs)}.")
            inputs.check_columns("x", x, list(self.inputs))
            return {key: _read_input(spec, x[key]) for key, spec in self.inputs.items()}
        if tree.is_nested(self.inputs):
            parts = [x[spec.name] for spec in self.inputs] if isinstance(x, Mapping) else x
            return tuple(_read_input(spec, part) for spec, part in zip(self.inputs, parts, strict=True))  # type: ignore[arg-type]
        if len(self.inputs.shape) != 2 or self.inputs.dtype == "string" or self.inputs.shape[1] is None:
            return _read_input(self.inputs, x)
        values = inputs.to_matrix("x", x, self.inputs.shape[1], self.feature_names)
        inputs.check_finite("x", values, self.feature_names)
        return values

    def raw_batch(
        self, x: frames.Table, y: frames.Table | None = None, weights: ArrayLike | None = None
    ) -> tuple[Features, Labels]:
        frames.check_aligned(x, y=y, sample_weight=weights)
        features, upper = self.raw_features(x), None
        if self.censored and y is not None:
            y, upper = np.hsplit(inputs.to_matrix("y", y, 2), 2)
        labels = inputs.read_labels(count_rows(features), self.target_names, len(self.scalings), y, weights, upper)
        inputs.check_bounds(labels, [scaling.support for scaling in self.scalings], self.target_names)
        return features, labels

    def features(self, x: frames.Table | Scaled) -> Features:
        return x if isinstance(x, Scaled) else self.scale_features(self.raw_features(x))

    def batch(
        self, x: frames.Table, y: frames.Table | Targets | None = None, weights: ArrayLike | None = None
    ) -> tuple[Features, Targets, Tensor]:
        if isinstance(y, Targets):
            return x, y, weights
        features, labels = self.raw_batch(x, y, weights)
        counts = labels.weights.astype("float32")
        if self.member_mask:  # Keras takes weights of more than one axis only if each part of `y` has its own
            by_member = counts[:, None] * self.member_mask(features, labels)
            return self.scale_features(features), labels.scaled(self.scalings), Targets(by_member, by_member)
        return self.scale_features(features), labels.scaled(self.scalings), counts

    def scale_features(self, values: Features) -> Features:
        if self.feature_statistics is not None:
            return Scaled(standardize(values, self.feature_statistics))
        dtypes = (object if spec.dtype == "string" else spec.dtype for spec in tree.flatten(self.inputs))
        parts = [part.astype(dtype, copy=False) for part, dtype in zip(tree.flatten(values), dtypes, strict=True)]
        return tree.pack_sequence_as(values, parts)


def standardize(values: Tensor, statistics: np.ndarray, xp: ModuleType = np) -> Tensor:
    return xp.asarray(clip((values - statistics[0]) / statistics[1], -LARGEST, LARGEST, xp), "float32")


def count_rows(features: Features) -> int:
    return len(tree.flatten(features)[0])


def take_rows(features: Features, rows: np.ndarray | slice) -> Features:
    return tree.map_structure(lambda values: values[rows], features)


def join_rows(parts: Sequence[Features]) -> Features:
    return tree.map_structure(lambda *arrays: np.concatenate(arrays), *parts)


def _read_input(spec: keras.KerasTensor, part: object) -> np.ndarray:
    values = np.asarray(part, object if spec.dtype == "string" else None)
    if values.ndim + 1 == len(spec.shape) and spec.shape[-1] == 1:
        values = values[..., None]
    elif values.ndim == len(spec.shape) + 1 and values.shape[-1] == 1:
        values = values[..., 0]
    sizes = zip(spec.shape, values.shape, strict=False)
    if values.size == 0 or values.ndim != len(spec.shape) or any(a not in (None, b) for a, b in sizes):
        raise ValueError(f"`x` must have the shape {spec.shape}. Received: {np.asarray(part).shape}.")
    if spec.dtype == "string":
        return np.where(pd.isna(values), "", values)
    if values.dtype.kind == "f":
        inputs.check_finite("x", values)
    return values
