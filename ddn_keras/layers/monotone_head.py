"""The head for a target that must move one way with some of the features."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops
from scipy.special import expit

from ddn_keras.distributions.families.observed import Observed
from ddn_keras.distributions.tensors import Tensor, constant
from ddn_keras.layers.arguments import Shape
from ddn_keras.layers.density_head import DensityHead
from ddn_keras.layers.rising_network import RisingNetwork

NUM_STEPS = 24


@keras.saving.register_keras_serializable("ddn_keras")
class MonotoneHead(DensityHead):
    """A `DensityHead` whose every quantile rises with each of `num_rising` inputs.

    Its input is a context, `(members, batch, width)`, and then those inputs. The context alone gives a distribution.
    The others then move its grid up, and add to its logits a function that rises across the bins. Each of these
    moves mass upwards only: the second multiplies the density by a rising ratio.
    """

    def __init__(self, width: int, num_rising: int, **kwargs: object) -> None:
        self.__dict__.update(width=width, num_rising=num_rising)
        super().__init__(**kwargs)  # type: ignore[arg-type]

    def make_parts(self) -> dict[str, keras.Layer]:
        return super().make_parts() | {"moves": RisingNetwork(1 + NUM_STEPS, self.num_rising, self.members)}

    def build(self, input_shape: Shape) -> None:
        super().build((self.members, None, self.width))
        self.parts["moves"].build((self.members, None, self.width))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        """The context's parameters, followed by the inputs."""
        parameters = super().call(inputs[..., : self.width], training)
        return ops.concatenate([parameters, ops.swapaxes(ops.cast(inputs, "float32"), 0, 1)], axis=-1)

    def compute_output_spec(self, inputs: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor((inputs.shape[-2], self.members, 2 + self.num_bins + inputs.shape[-1]), "float32")

    def family(self, outputs: Tensor, variance: Tensor = None) -> Observed:
        parameters, context, rising = self.unpack(outputs)
        parameters = self.widened(parameters, 0, variance)  # first, so that it does not depend on the rising inputs
        return self.observed(self.moved(parameters, self.parts["moves"](context, rising)), variance)

    def given_earlier(self, outputs: Tensor, known: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        parameters, context, rising = self.unpack(outputs)
        return self.moved(parameters, self.parts["moves"](context, rising))[:, :, None], 0.0

    def unpack(self, outputs: Tensor) -> Sequence[Tensor]:
        """The three parts of the output, with the members first."""
        return ops.split(ops.swapaxes(outputs, 0, 1), [2 + self.num_bins, 2 + self.num_bins + self.width], axis=-1)

    def moved(self, parameters: Tensor, moves: Tensor) -> Tensor:
        """`moves` holds the grid's shift, and then the heights of soft steps across the bins."""
        places = (np.arange(self.num_bins) + 0.5) / self.num_bins * (NUM_STEPS + 1)
        steps = expit(6 * (places - np.arange(1, NUM_STEPS + 1)[:, None]))
        logits = parameters[..., 2:] + ops.matmul(moves[..., 1:], constant(steps))
        loc = parameters[..., :1] + moves[..., :1]
        return ops.concatenate([loc, parameters[..., 1:2], ops.log_softmax(logits)], axis=-1)

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"width": self.width, "num_rising": self.num_rising}
