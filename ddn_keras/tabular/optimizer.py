"""AdamW for members that share their variables but must not affect each other."""

from typing import Any

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.univariate import Tensor

BETA_1, BETA_2 = 0.9, 0.95
AVERAGING = 0.98
WARMUP_STEPS = 30


class MemberAdam(keras.Optimizer):
    """Each member, along the first axis, has its own learning rate, weight decay and gradient clipping.

    The rates follow a cosine to zero. `averages` are moving averages of the weights, and are what is validated.
    The horizon and the rates are variables, so a compiled step can serve any number of fits.
    """

    def __init__(self, members: int) -> None:
        super().__init__(learning_rate=1.0, name="member_adam")
        self.members = members
        self.rates = self.add_variable((members,), dtype="float32", name="rates")
        self.decays = self.add_variable((members,), dtype="float32", name="decays")
        self.horizon = self.add_variable((), dtype="float32", name="horizon")

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self.firsts, self.seconds, self.averages = self.add_optimizer_variables(
            variables, ["first", "second", "average"]
        )

    def restart(self, variables: list[keras.Variable], rates: list[float], decays: list[float], horizon: int) -> None:
        for moment in [*self.firsts, *self.seconds]:
            moment.assign(np.zeros(moment.shape, "float32"))
        for average, variable in zip(self.averages, variables, strict=True):
            average.assign(np.array(variable))
        self.iterations.assign(0)
        self.rates.assign(np.array(rates, "float32"))
        self.decays.assign(np.array(decays, "float32"))
        self.horizon.assign(float(horizon))

    def _backend_update_step(self, grads: list[Tensor], trainable_variables: list[Any], learning_rate: Any) -> None:
        step = ops.cast(self.iterations, "float32") + 1
        rates = self.rates * ops.minimum(step / WARMUP_STEPS, 1.0) * (1 + ops.cos(np.pi * step / self.horizon)) / 2
        # The loss is the members' mean, so each one's own gradient is `members` times its part.
        norms = self.members * ops.sqrt(sum(ops.sum(ops.square(ops.reshape(g, (self.members, -1))), 1) for g in grads))
        clips = self.members / ops.maximum(norms, 1.0)
        first_bias, second_bias = 1 - BETA_1**step, 1 - BETA_2**step
        for grad, variable in zip(grads, trainable_variables, strict=True):
            i, shape = self._get_variable_index(variable), (-1, *[1] * (len(variable.shape) - 1))
            grad = ops.where(ops.reshape(ops.isfinite(norms), shape), grad * ops.reshape(clips, shape), 0.0)
            first = BETA_1 * self.firsts[i] + (1 - BETA_1) * grad
            second = BETA_2 * self.seconds[i] + (1 - BETA_2) * ops.square(grad)
            change = first / first_bias * ops.rsqrt(second / second_bias + 1e-16)
            change += ops.reshape(self.decays, shape) * variable
            value = variable - ops.reshape(rates, shape) * change
            self.averages[i].assign(AVERAGING * self.averages[i] + (1 - AVERAGING) * value)
            self.firsts[i].assign(first)
            self.seconds[i].assign(second)
            variable.assign(value)
