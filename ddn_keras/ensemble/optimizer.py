"""AdamW for members that share their variables but must not affect each other."""

from types import ModuleType

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.tensors import Tensor

BETA_1, BETA_2 = 0.9, 0.95
AVERAGING = 0.98
WARMUP_STEPS = 30


class MemberAdam(keras.Optimizer):
    """Each member, along the first axis, has its own learning rate, weight decay and gradient clipping.

    The rates follow a cosine to zero. `averages` are moving averages of the weights, and are what is validated.
    The horizon and the rates are variables, so a compiled step can serve any number of fits. The state is
    packed into one row a member, as XLA would otherwise compile five kernels for each variable.
    """

    def __init__(self, members: int) -> None:
        super().__init__(learning_rate=1.0, name="member_adam")
        self.members = members
        self.rates = self.add_variable((members,), dtype="float32", name="rates")
        self.decays = self.add_variable((members,), dtype="float32", name="decays")
        self.horizon = self.add_variable((), dtype="float32", name="horizon")

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self.ends = np.cumsum([np.prod(variable.shape[1:]) for variable in variables]).tolist()
        self.values, self.firsts, self.seconds, self.averages = (
            self.add_variable((self.members, self.ends[-1]), dtype="float32", name=name)
            for name in ("values", "firsts", "seconds", "averages")
        )

    def restart(self, rates: list[float], decays: list[float], horizon: int) -> None:
        values = np.hstack([np.array(variable).reshape(self.members, -1) for variable in self._trainable_variables])
        state = [(self.values, values), (self.averages, values), (self.firsts, 0 * values), (self.seconds, 0 * values)]
        for variable, value in [*state, (self.rates, rates), (self.decays, decays), (self.horizon, horizon)]:
            variable.assign(np.array(value, "float32"))
        self.iterations.assign(0)

    def unpack(self, packed: Tensor, xp: ModuleType = ops) -> list[Tensor]:
        """One array for each variable, from `values` or `averages`."""
        spans = zip(self._trainable_variables, [0, *self.ends], self.ends, strict=False)
        return [xp.reshape(packed[:, start:end], variable.shape) for variable, start, end in spans]

    def _backend_update_step(
        self, grads: list[Tensor], trainable_variables: list[keras.Variable], learning_rate: Tensor
    ) -> None:
        step = ops.cast(self.iterations, "float32") + 1
        rates = self.rates * ops.minimum(step / WARMUP_STEPS, 1.0) * (1 + ops.cos(np.pi * step / self.horizon)) / 2
        # The loss is the members' mean, so each one's own gradient is `members` times its part.
        grad = self.members * ops.concatenate([ops.reshape(part, (self.members, -1)) for part in grads], axis=1)
        norms = ops.sqrt(ops.sum(ops.square(grad), axis=1, keepdims=True))
        grad = ops.where(ops.isfinite(norms), grad / ops.maximum(norms, 1.0), 0.0)
        first = BETA_1 * self.firsts + (1 - BETA_1) * grad
        second = BETA_2 * self.seconds + (1 - BETA_2) * ops.square(grad)
        change = first / (1 - BETA_1**step) * ops.rsqrt(second / (1 - BETA_2**step) + 1e-16)
        values = self.values - rates[:, None] * (change + self.decays[:, None] * self.values)
        self.averages.assign(AVERAGING * self.averages + (1 - AVERAGING) * values)
        self.firsts.assign(first)
        self.seconds.assign(second)
        self.values.assign(values)
        for variable, value in zip(trainable_variables, self.unpack(values), strict=True):
            variable.assign(value)
