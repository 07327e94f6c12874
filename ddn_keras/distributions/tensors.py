"""Small operations on tensors that are safe in float32, and fast under XLA."""

from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

Tensor: TypeAlias = Any  # whatever the backend computes with: Keras has no type that covers them all
Tensors: TypeAlias = Any  # a tensor or an array, or tuples and dicts of them

TINY = 1e-37  # keeps logs and quotients finite in float32
FAR = 1e18  # stands for infinity where gradients must stay finite


def constant(values: ArrayLike) -> Tensor:
    return ops.convert_to_tensor(np.asarray(values, "float32"))


def clip(x: Tensor, low: float, high: float, xp: ModuleType) -> Tensor:
    """In float64. That of TensorFlow's NumPy interface first broadcasts the ends, which ONNX cannot."""
    return xp.minimum(xp.maximum(x, np.float64(low)), np.float64(high))


def safe_log(x: Tensor) -> Tensor:
    return ops.log(ops.maximum(x, TINY))


def weighted_sum(weights: Tensor, values: Tensor, axis: int | tuple[int, ...]) -> Tensor:
    """On a CPU, XLA sums bare products several times more slowly than it does these."""
    return ops.sum(ops.where(weights == 0, 0.0, weights * values), axis=axis)


def take(table: Tensor, index: Tensor) -> Tensor:
    """Looks up along the last axis, broadcasting the others."""
    index = index[(None,) * (len(table.shape) - len(index.shape))]
    return ops.take_along_axis(table, index, axis=-1)


def insert(knots: Tensor, value: Tensor) -> Tensor:
    """Puts one `value` in its place among sorted `knots`, without sorting."""
    inner = ops.minimum(ops.maximum(value, knots[..., :-1]), knots[..., 1:])
    first = ops.minimum(value, knots[..., :1])
    last = ops.maximum(value, knots[..., -1:])
    return ops.concatenate([first, inner, last], axis=-1)
