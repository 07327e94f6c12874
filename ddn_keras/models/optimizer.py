"""The Keras models' default optimiser."""

import keras
from keras import ops

from ddn_keras.distributions.tensors import Tensor


@keras.saving.register_keras_serializable("ddn_keras")
class SettlingAdamW(keras.optimizers.Adam):
    """AdamW at the rate `learning_rate / (1 + step / settling_steps)`.

    So the weights settle, with no horizon at which learning stops. Unlike a schedule, it leaves `learning_rate`
    a variable that callbacks can set.
    """

    def __init__(self, shrinkage: float, settling_steps: int = 500, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.shrinkage = shrinkage  # AdamW's weight decay, which Keras would apply at the unsettled rate
        self.settling_steps = settling_steps

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        steps = ops.cast(self.iterations, variable.dtype)
        rate = ops.cast(learning_rate, variable.dtype) / (1 + steps / self.settling_steps)
        self.assign_sub(variable, variable * (self.shrinkage * rate))
        super().update_step(gradient, variable, rate)

    def _clip_gradients(self, grads: list[Tensor]) -> list[Tensor]:
        """Keras's needs them all in one precision, and the density's own layers stay in float32."""
        clipped = super()._clip_gradients([ops.cast(grad, "float32") for grad in grads])
        return [ops.cast(new, old.dtype) for new, old in zip(clipped, grads, strict=True)]

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"shrinkage": self.shrinkage, "settling_steps": self.settling_steps}
