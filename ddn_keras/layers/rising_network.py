"""A small network whose outputs never fall as its inputs rise."""

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.tensors import Tensor, constant
from ddn_keras.layers.arguments import Shape
from ddn_keras.layers.member_dense import MemberDense

KNOTS = np.linspace(-2.8, 2.8, 15)
HIDDEN_UNITS = 16


class RisingNetwork(keras.Layer):
    """Maps a `context` and standardised `values`, each `(members, batch, size)`, to `(members, batch, units)`.

    Each output is a sum of rising terms with positive weights: ramps of one value, and soft steps of sums of ramps.
    The context, on which it may depend in any way, scales the terms and moves the steps.
    """

    def __init__(self, units: int, num_values: int, members: int, **kwargs: object) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.units = units
        self.members = members
        self.num_ramps = num_values * (len(KNOTS) + 1)
        self.thresholds = MemberDense(HIDDEN_UNITS, members, dtype="float32", name="thresholds")
        self.gates = MemberDense(self.num_ramps + HIDDEN_UNITS, members, gain=0.0, dtype="float32", name="gates")

    def build(self, context_shape: Shape) -> None:
        self.thresholds.build(context_shape)
        self.gates.build(context_shape)
        inner = (self.members, self.num_ramps, HIDDEN_UNITS)
        outer = (self.members, self.num_ramps + HIDDEN_UNITS, self.units)
        self.log_inner = self.add_weight(inner, keras.initializers.RandomNormal(stddev=0.2), name="log_inner")
        self.log_outer = self.add_weight(outer, "zeros", name="log_outer")

    def call(self, context: Tensor, values: Tensor) -> Tensor:
        ramps = ops.reshape(_ramps(values[..., None]), (self.members, -1, self.num_ramps))
        steps = ops.tanh(ops.matmul(ramps, 0.1 * ops.exp(3 * self.log_inner)) + self.thresholds(context))
        terms = ops.concatenate([ramps, steps], axis=-1) * 2 * ops.sigmoid(self.gates(context))
        return ops.matmul(terms, 0.02 * ops.exp(3 * self.log_outer))


def _ramps(values: Tensor) -> Tensor:
    """How far each value has come through each gap between the knots, from zero. The outer two have no end."""
    starts = constant([-1e30, *KNOTS])
    ends = constant([*KNOTS, 1e30])
    at_zero = ops.minimum(ops.maximum(starts, 0.0), ends)
    return (ops.minimum(ops.maximum(values, starts), ends) - at_zero) / float(KNOTS[1] - KNOTS[0])
