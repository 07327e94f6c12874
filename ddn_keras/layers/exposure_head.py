"""The head for a target that accumulates over an exposure, such as claims over years insured."""

from collections.abc import Callable
from functools import partial

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.families.observed import Observed
from ddn_keras.distributions.tensors import Tensor, constant, safe_log
from ddn_keras.layers.arguments import Shape
from ddn_keras.layers.density_head import DensityHead
from ddn_keras.layers.member_dense import MemberDense
from ddn_keras.layers.monotone_head import NUM_STEPS, MonotoneHead
from ddn_keras.layers.rising_network import RisingNetwork

MEAN_WEIGHT = 3.0  # of the mean's loss, beside the likelihood
COMMON_ZEROS = 0.2  # with fewer zeros than this share, even a small total may be of many events
BEND_LEVELS = np.arange(-4.0, 4.5)
MAX_ITERATIONS = 40
TOLERANCE = 3e-6  # of the log of the mean
REACH = 25.0  # how far from the wanted mean's log the level may be


@keras.saving.register_keras_serializable("ddn_keras")
class ExposureHead(MonotoneHead):
    """A `MonotoneHead` of one member, whose last input is the log of the exposure.

    It predicts a rate, which rises with the other inputs, and a family of distributions that rises with one *level*.
    In training the level is the log of the rate times the exposure. In prediction it is adjusted until the
    distribution's mean is exactly that product.
    """

    def make_parts(self) -> dict[str, keras.Layer]:
        parts = DensityHead.make_parts(self)
        parts["moves"] = RisingNetwork(1 + NUM_STEPS, 1, self.members)
        parts["rate"] = MemberDense(2, self.members, gain=0.0, dtype="float32")
        parts["bends"] = MemberDense(NUM_STEPS, self.members, gain=0.0, dtype="float32")
        if self.num_rising > 1:
            parts["rising_rate"] = RisingNetwork(1, self.num_rising - 1, self.members)
        return parts

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        for name in ("rate", "rising_rate"):
            if name in self.parts:
                self.parts[name].build((self.members, None, self.width))
        self.parts["bends"].build((self.members, None, len(BEND_LEVELS)))
        # The log of the scaled mean at level 0. `level` is relative to it, so that it is near zero too.
        fixed = partial(self.add_weight, (), "zeros", "float32", trainable=False, autocast=False)
        self.log_unit = fixed(name="log_unit")
        self.lowest_level = fixed(name="lowest_level")

    def adapt_levels(self, y: np.ndarray, exposures: np.ndarray, weights: np.ndarray) -> None:
        """`y` is scaled, and `exposures` are the exponentials of the last input."""
        unit = weights @ y / (weights @ exposures)
        small_event = np.quantile(y[y > 0], 0.25) * min(np.mean(y == 0) / COMMON_ZEROS, 1) ** 2
        self.log_unit.assign(np.log(unit))
        self.lowest_level.assign(np.log(small_event / unit + 1e-9))

    def named_weights(self) -> dict[str, keras.Variable]:
        return super().named_weights() | {"log_unit": self.log_unit, "lowest_level": self.lowest_level}

    def level(self, context: Tensor, rising: Tensor) -> Tensor:
        """`(1, rows, 1)`."""
        level = self._plain_level(context, rising)
        return level + self.parts["rising_rate"](context, rising[..., :-1]) if self.num_rising > 1 else level

    def bent(self, parameters: Tensor, context: Tensor, rising: Tensor) -> Tensor:
        """Lets the shape follow the exposure freely. Moving mass upwards alone would leave it too wide."""
        level = ops.stop_gradient(self._plain_level(context, rising))
        steps = self.parts["bends"](ops.tanh(level - constant(BEND_LEVELS))) / 2
        return self.moved(parameters, ops.concatenate([ops.zeros_like(level), steps], axis=-1))

    def at_level(self, parameters: Tensor, context: Tensor, level: Tensor) -> Tensor:
        """The grid follows the mean down to `lowest_level`. Below that, events get rarer but no smaller."""
        grid_level = ops.maximum(level, self.lowest_level)
        share = 1.1 * ops.sigmoid(self.parts["rate"](context)[..., 1:])
        warp = self.target_links.links()[0].warp
        shift = share * warp.forward(ops.exp(ops.minimum(grid_level + self.log_unit, 30.0)))
        shift += self.parts["moves"](context, grid_level / 2)[..., :1]
        steps = self.parts["moves"](context, level / 2)[..., 1:]
        return self.moved(parameters, ops.concatenate([shift, steps], axis=-1))

    def family(self, outputs: Tensor, variance: Tensor = None) -> Observed:
        parameters, context, rising = self.unpack(outputs)
        parameters = self.widened(self.bent(parameters, context, rising), 0, variance)
        wanted = self.level(context, rising)

        def at(level: Tensor) -> Observed:
            return self.observed(self.at_level(parameters, context, level), variance)

        return at(_find_root(lambda level: safe_log(at(level).mean())[None, :, None] - self.log_unit - wanted, wanted))

    def given_earlier(self, outputs: Tensor, known: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        parameters, context, rising = self.unpack(outputs)
        parameters = self.bent(parameters, context, rising)
        return self.at_level(parameters, context, ops.stop_gradient(self.level(context, rising)))[:, :, None], 0.0

    def loss_of_mean(self, outputs: Tensor, means: Tensor) -> Tensor:
        """The gamma deviance, which is least at the true mean, whatever the shape of the distribution."""
        log_mean = self.level(*self.unpack(outputs)[1:]) + self.log_unit
        return MEAN_WEIGHT * (log_mean + means * ops.exp(-log_mean))[..., 0]

    def _plain_level(self, context: Tensor, rising: Tensor) -> Tensor:
        """The part of `level` that no monotone feature changes."""
        return self.parts["rate"](context)[..., :1] + rising[..., -1:]


def _find_root(miss_at: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    """Of a rising function whose slope is near 1: the secant method, inside a shrinking bracket."""

    def refine(iteration: Tensor, x: Tensor, last: Tensor, last_miss: Tensor, *bracket: Tensor) -> tuple[Tensor, ...]:
        miss = miss_at(x)
        low = ops.where(miss < 0, x, bracket[0])
        high = ops.where(miss < 0, bracket[1], x)
        slope = ops.where(x == last, 1.0, (miss - last_miss) / ops.where(x == last, 1.0, x - last))
        secant = x - miss / ops.maximum(slope, 0.02)
        step = ops.where((secant > low) & (secant < high), secant, (low + high) / 2)
        done = (ops.abs(miss) < TOLERANCE) | (high - low < TOLERANCE)
        return iteration + 1, ops.where(done, x, step), x, miss, low, high

    def is_unfinished(iteration: Tensor, x: Tensor, last: Tensor, *rest: Tensor) -> Tensor:
        return (iteration == 0) | ((iteration < MAX_ITERATIONS) & ops.any(x != last))

    state = (ops.convert_to_tensor(0), start, start, start, start - REACH, start + REACH)
    return ops.while_loop(is_unfinished, refine, state)[1]
