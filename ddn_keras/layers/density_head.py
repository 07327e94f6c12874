"""The default model's head: the paper's three parts, on a grid of bins that follows each row."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from typing import NamedTuple, cast

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from ddn_keras.distributions import Distribution, recognition
from ddn_keras.distributions.families.histogram import Histogram, bin_shares
from ddn_keras.distributions.families.joint import Family
from ddn_keras.distributions.families.latent import add_variance, latent, loosen, split_grid
from ddn_keras.distributions.families.logistic import Tails, TruncatedLogistic
from ddn_keras.distributions.families.mixture import mix
from ddn_keras.distributions.families.observed import Interval, Latents, Observed
from ddn_keras.distributions.observations import Labels, Targets
from ddn_keras.distributions.runner import Runner, snapshot
from ddn_keras.distributions.support import Support
from ddn_keras.distributions.tensors import FAR, Tensor, constant, weighted_sum
from ddn_keras.layers.arguments import Shape, positive_int
from ddn_keras.layers.bin_decoder import BinDecoder
from ddn_keras.layers.member_dense import MemberDense
from ddn_keras.layers.multiscale_softmax_head import MultiscaleSoftmaxHead
from ddn_keras.layers.named_weights import Store, leave_saving_to_owner, name_weights
from ddn_keras.layers.target_links import TargetLinks
from ddn_keras.layers.variational_bottleneck import VariationalBottleneck

MAX_BINS = 4096
LEAST_MASS = 1e-18
STRAY_ROOM = 1.1  # in the logistic's scales: how far into the outermost bin an exact target may lie
PILE_ROOM = -2.0  # a pile on a bound needs several bins, as the decoder's heights are smooth
OVERSHOOT_COST = 4.0
WIDE_LOG_SCALE = 1.0  # a logistic with three times the spread of the warped targets


class RowLosses(NamedTuple):
    """Each is `(rows,)`, or `(members, rows)`."""

    loss: Tensor
    log_likelihood: Tensor  # in the targets' own units
    penalty: Tensor = 0.0  # a KL term that arose outside the graph


@keras.saving.register_keras_serializable("ddn_keras")
class DensityHead(keras.Layer):
    """Turns any layer's output, `(batch, size)`, into the whole distribution of one target.

    The bins partition `sigmoid((z - loc) / scale)`, where `z` is the warped target. The output is
    `(batch, members, 2 + num_bins)`: `loc`, `log(scale)` and the bins' log-masses. Call `adapt` before training.

    Args:
        latent_dim: the size of the variational layer: 4 channels at each of its positions.
        filters: the channels of each of the decoder's blocks before the last.
        num_bins: the latent positions times a power of two.
        num_scales: how many resolutions the loss scores.
        beta: the weight of the KL term.
        moving_grid: `False` gives every row the same `loc` and `scale`.
        members: how many heads to train side by side, and mix. `beta` and `moving_grid` may be lists.
        resolution: the target takes only multiples of this. `"auto"` recognises counts and ratings.
        point_masses: values that have a probability of their own, such as `[0]`. `"auto"` recognises them.
        bounds: `(low, high)`, with `None` for an open end. By default, edges are read off the targets.
        censored: `y` has two columns, the lowest and highest that the target may have been.
        supports: a `Support` for the target, in place of `resolution`, `point_masses` and `bounds`.

    Example:
        >>> head = DensityHead(name="price")
        >>> head.adapt([12.5, 30.1, 18.0, 44.9])
        >>> inputs = keras.Input((3,))
        >>> model = keras.Model(inputs, head(keras.layers.Dense(16, "silu")(inputs)))
        >>> model.compile("adam", head.loss())
        >>> head.distribution(model(np.zeros((2, 3))))
        <Distribution of 1 target(s) for 2 row(s)>
    """

    num_targets = 1

    def __init__(
        self,
        latent_dim: int = 32,
        filters: Sequence[int] = (4,),
        num_bins: int = 128,
        num_scales: int = 4,
        beta: float | Sequence[float] = 0.002,
        moving_grid: bool | Sequence[bool] = True,
        members: int = 1,
        resolution: recognition.Resolution = "auto",
        point_masses: recognition.PointMasses = "auto",
        bounds: recognition.Bounds = None,
        censored: bool = False,
        supports: Sequence[Support | dict] | None = None,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.latent_dim = latent_dim
        self.filters = tuple(filters)
        self.num_bins = positive_int("num_bins", num_bins, MAX_BINS)
        self.num_scales = num_scales
        self.members = positive_int("members", members, 256)
        self.beta = np.broadcast_to(beta, members).astype(float)
        self.moving_grid = np.broadcast_to(moving_grid, members).astype(bool)
        self.censored = censored
        # As text, since Keras would wrap and track the lists in it.
        self.declared = json.dumps([resolution, point_masses, bounds], default=lambda array: array.tolist())
        self.infers_supports = supports is None
        supports = supports or recognition.declared_supports(self.num_targets, resolution, point_masses, bounds)
        self.target_links = TargetLinks(_as_supports(supports), name="targets")
        self.parts = self.make_parts()
        self.seed_generator = keras.random.SeedGenerator()
        # Zero, until they are fitted to held-out rows.
        fixed = partial(self.add_weight, initializer="zeros", trainable=False, dtype="float32", autocast=False)
        self.member_logits = fixed((members,), name="member_logits")
        self.log_widening = fixed((members, self.num_targets), name="log_widening")
        self.tilt = fixed((members, self.num_targets, num_bins), name="tilt")
        for part in (self.target_links, *self.parts.values()):
            leave_saving_to_owner(part)

    def make_parts(self) -> dict[str, keras.Layer]:
        """The keys name the weights in a saved file, and their order is that of a saved optimiser's state."""
        policy = self.dtype_policy
        return {
            "bottleneck": VariationalBottleneck(self.latent_dim, self.beta.tolist(), self.members, 0.4, dtype=policy),
            "decoder": BinDecoder(self.latent_dim, self.num_bins, self.filters, self.members, dtype=policy),
            "grid": MemberDense(2 * self.num_targets, self.members, gain=0.0, dtype="float32"),
            "partition": MultiscaleSoftmaxHead(self.num_scales),
        }

    def build(self, input_shape: Shape) -> None:
        self.parts["bottleneck"].build(input_shape)
        self.parts["decoder"].build((self.members, None, self.latent_dim))
        self.parts["grid"].build(input_shape)
        self.parts["partition"].build((self.members, None, self.num_bins))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        grid = self.parts["grid"](self.seen_by_grid(inputs))
        z = self.parts["bottleneck"](inputs, training=training)
        logits = ops.cast(self.parts["decoder"](z), "float32")
        log_masses = self.parts["partition"](logits + self.tilt)
        rows_last = ops.concatenate([ops.swapaxes(values, 1, 2) for values in (grid, log_masses)], axis=1)
        return ops.transpose(rows_last, (2, 0, 1))

    def compute_output_spec(self, inputs: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor((inputs.shape[-2], self.members, 2 + self.num_bins), "float32")

    def seen_by_grid(self, values: Tensor) -> Tensor:
        return ops.cast(values, "float32") * constant(self.moving_grid)[:, None, None]

    @property
    def supports(self) -> Sequence[Support]:
        self.target_links.recall_supports()
        return self.target_links.supports

    def adapt(self, y: ArrayLike, sample_weight: ArrayLike | None = None) -> None:
        """Learns the target's scale, its tails and which values it takes, from the training targets."""
        ends = np.asarray(y, float).reshape(-1, 2 if self.censored else 1)
        weights = np.ones(len(ends)) if sample_weight is None else np.asarray(sample_weight, float)
        labels = Labels(ends[:, :1], ends[:, -1:], weights).take(weights > 0)
        if len(ends) != len(np.atleast_1d(y)) or not len(labels.low) or not np.isfinite(labels.values).all():
            raise ValueError(f"`y` must hold one finite target a row. Received the shape {np.shape(y)}.")
        labels.check_varies(None)
        self.adapt_to(labels, labels)

    def adapt_to(self, labels: Labels, distinct: Labels) -> None:
        """`distinct` is `labels` without copies of a row, which would make any value look like a point mass."""
        supports = self.supports
        if self.infers_supports:
            resolution, point_masses, bounds = json.loads(self.declared)
            supports = recognition.infer_supports(distinct.low, distinct.high, resolution, bounds, point_masses)
        self.target_links.adapt(labels, supports)

    def loss(self) -> keras.Loss:
        """The multiscale loss, for `compile`. It takes the targets in their own units."""
        self._check_adapted()
        state = {name: np.array(weight).tolist() for name, weight in self._target_weights().items()}
        return DensityLoss(self.get_config(), state)

    def log_prob(self, parameters: Tensor, y: Tensor) -> Tensor:
        """Each row's log-likelihood, `(batch,)`, as a tensor that gradients pass through."""
        log_likelihoods = self.row_losses(parameters, self.scale(y), training=False).log_likelihood
        return ops.logsumexp(ops.log_softmax(self.member_logits)[:, None] + log_likelihoods, axis=0)

    def distribution(self, parameters: ArrayLike) -> Distribution:
        """The `Distribution` that this layer's output stands for."""
        self._check_adapted()
        rows = np.array(parameters, "float32")
        if rows.shape[1:] != (self.members, 2 + self.num_bins):
            raise ValueError(f"`parameters` must be this head's output. Received the shape {rows.shape}.")
        supports = json.dumps([asdict(support) for support in self.supports], default=float)
        runner = _head_runner(json.dumps(self.get_config()), supports)
        state = snapshot(list(self._fitted_weights().values()))
        return Distribution(runner, state, rows, self.target_links.scalings(), [self.name])

    def scale(self, y: Tensor) -> Targets:
        y = ops.reshape(ops.cast(y, "float32"), (-1, 2 if self.censored else self.num_targets))
        return self.target_links.scale(*(ops.split(y, 2, axis=1) if self.censored else (y, y)))

    def family(self, outputs: Tensor, variance: Tensor = None) -> Family:
        """The distributions of the scaled targets. `variance`, `(rows, targets)`, is added to the latent ones."""
        return self.observed(self.widened(ops.transpose(outputs, (1, 0, 2)), 0, variance), variance)

    def observed(self, parameters: Tensor, variance: Tensor) -> Observed:
        members = self.latent_of(0, parameters, variance)
        return Observed(mix(members, self.log_weights()), self.target_links.links()[0])

    def log_weights(self) -> Tensor:
        return ops.log_softmax(self.member_logits)[:, None, None]

    def widened(self, parameters: Tensor, target: int, variance: Tensor) -> Tensor:
        """Applies the members' widenings, and the rows' `variance`, to `(members, rows, ..., 2 + num_bins)`."""
        change = self.log_widening[:, target : target + 1] * constant(np.arange(2 + self.num_bins) == 1)
        parameters += ops.reshape(change, (self.members, *[1] * (len(parameters.shape) - 2), -1))
        if variance is None:
            return parameters
        own = _by_row(variance[:, target], parameters)
        return add_variance(parameters, own, self.target_links.cuts_of(target), self._tails(target))

    def latent_of(self, target: int, parameters: Tensor, variance: Tensor) -> Histogram:
        tails = self._tails(target)
        if variance is not None:
            tails = loosen(tails, _by_row(variance[:, target], parameters))
        return latent(parameters, self.target_links.cuts_of(target), tails)

    def given_earlier(self, outputs: Tensor, known: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """Each target's parameters given the `known` earlier ones, `(members, rows, targets, 2 + num_bins)`.

        Also any KL term that is not yet counted.
        """
        # `outputs[:, :, None]`, members first, in a way that XLA cancels against the decoder's layout.
        return ops.moveaxis(ops.transpose(outputs, (1, 2, 0))[:, None], -1, 1), 0.0

    def conditionals(self, parameters: Tensor, log_widening: Tensor = 0.0) -> Histogram:
        """The latent distributions for the parameters of `given_earlier`."""
        tails = Tails(*ops.split(self.target_links.tails, len(Tails._fields), axis=1))
        return latent(parameters, self.target_links.cuts, tails, log_widening)

    def row_losses(self, outputs: Tensor, targets: Targets | Latents, training: bool) -> RowLosses:
        """Training leaves out the widening, which the network would learn to undo."""
        latents = targets if isinstance(targets, Latents) else self._latents(targets, training)
        parameters, penalty = self.given_earlier(outputs, latents.known, training)
        members = self.conditionals(parameters, 0.0 if training else self.log_widening[:, None, :, None])
        seen = latents.seen
        # `Histogram.log_mass` at every scale. The base alone learns where the grid goes; the bins learn the rest.
        smooth = ops.mean(members.base.log_mass(seen.low, seen.high, seen.width) + seen.log_factor, axis=-1)
        heights = self._log_heights(members, seen)
        overshoot = _overshoot(cast(TruncatedLogistic, members.base), seen, self.num_bins)
        placing = latents.grid_weights * (smooth - overshoot) - _sprawl(parameters)
        loss = -ops.sum(placing + sum(heights) / len(heights), axis=-1)
        units = ops.cast(seen.is_density[..., 0], "float32") * ops.log(self.target_links.scaler.terms[0, 1])
        log_likelihood = ops.sum(smooth + heights[0] - units, axis=-1)
        return RowLosses(loss + self.loss_of_mean(outputs, latents.means), log_likelihood, penalty)

    def loss_of_mean(self, outputs: Tensor, means: Tensor) -> Tensor:
        """For a head that predicts the mean in its own right."""
        return 0.0

    def named_weights(self) -> dict[str, keras.Variable]:
        """The schema of the head's part of a saved file."""
        return self._fitted_weights() | name_weights(self.parts)

    def save_own_variables(self, store: Store) -> None:
        for name, weight in self.named_weights().items():
            store[name] = np.array(weight)

    def load_own_variables(self, store: Store) -> None:
        for name, weight in self.named_weights().items():
            weight.assign(store[name])
        self.target_links.recall_supports()

    def get_config(self) -> dict[str, object]:
        resolution, point_masses, bounds = json.loads(self.declared)
        return super().get_config() | {
            "latent_dim": self.latent_dim,
            "filters": list(self.filters),
            "num_bins": self.num_bins,
            "num_scales": self.num_scales,
            "beta": self.beta.tolist(),
            "moving_grid": self.moving_grid.tolist(),
            "members": self.members,
            "resolution": resolution,
            "point_masses": point_masses,
            "bounds": bounds,
            "censored": self.censored,
            "supports": None if self.infers_supports else [asdict(support) for support in self.supports],
        }

    def _latents(self, targets: Targets, training: bool) -> Latents:
        if not training:
            return self.target_links.latents(targets)
        noise = keras.random.uniform(ops.shape(targets.low), -0.5, 0.5, "float32", self.seed_generator)
        return self.target_links.latents(targets, noise)

    def _log_heights(self, members: Histogram, seen: Interval) -> list[Tensor]:
        """At each scale, finest first: the log of how much the bins raise the base's likelihood."""
        shares = ops.mean(bin_shares(members.base, seen.low, seen.high, self.num_bins), axis=-2)
        scales = self.parts["partition"].summed_scales(
            ops.swapaxes(members.log_masses, 1, 2), ops.swapaxes(shares, 1, 2)
        )
        heights = []
        for masses, share in scales:
            if seen.low.shape[-1] == 1:  # an interval, which may span bins
                log_mass = ops.log(weighted_sum(share, masses, axis=-2) + LEAST_MASS)
            else:  # a teacher's points
                log_mass = weighted_sum(share, ops.log(masses + LEAST_MASS), axis=-2)
            heights.append(ops.swapaxes(log_mass, 1, 2) + float(np.log(masses.shape[-2])))
        return heights

    def _tails(self, target: int) -> Tails:
        return Tails(*(self.target_links.tails[target, i] for i in range(len(Tails._fields))))

    def _fitted_weights(self) -> dict[str, keras.Variable]:
        """Those that no gradient trains."""
        own = {weight.name: weight for weight in (self.member_logits, self.log_widening, self.tilt)}
        return own | self._target_weights()

    def _target_weights(self) -> dict[str, keras.Variable]:
        return name_weights({"targets": self.target_links})

    def _check_adapted(self) -> None:
        if not self.target_links.scaler.get_statistics()[1].all():
            raise ValueError("The head does not know its target yet: call `head.adapt(y)` first.")


@keras.saving.register_keras_serializable("ddn_keras")
class DensityLoss(keras.Loss):
    """See `DensityHead.loss`. It has a copy of what its head learned in `adapt`, so that it is saved whole."""

    def __init__(self, head_config: dict[str, object], state: dict[str, list], **kwargs: object) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.state = state
        self.head = DensityHead.from_config(head_config)
        for name, weight in self.head._target_weights().items():
            weight.assign(np.array(state[name], "float32"))
        self.head.target_links.recall_supports()

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.mean(self.head.row_losses(y_pred, self.head.scale(y_true), training=False).loss, axis=0)

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"head_config": self.head.get_config(), "state": self.state}


@lru_cache(8)
def _head_runner(config: str, supports: str) -> Runner:
    """On a head of its own, which nothing else changes."""
    head = DensityHead.from_config(json.loads(config) | {"supports": json.loads(supports)})
    variables = list(head._fitted_weights().values())
    row_cost = 4 * head.members * head.num_bins
    return Runner(head.family, variables, True, row_cost, head.members, (_head_runner, (config, supports)))


def _overshoot(base: TruncatedLogistic, seen: Interval, num_bins: int) -> Tensor:
    """A cost for targets past the outermost bin's start, where the bins cannot give them their mass.

    Without it, the likeliest logistic leaves a rare, distant cluster out there, and the mean misses that cluster.
    """
    low = base.whole.standardize(seen.low)
    high = base.whole.standardize(seen.high)
    # Where the logistic's centre is cut off, the grid starts at the cut.
    above = low - ops.relu(base.start)
    below = -high - ops.relu(-base.end)
    reach = float(np.log(num_bins)) + ops.where(seen.width < FAR / 2, STRAY_ROOM, PILE_ROOM)
    return OVERSHOOT_COST * ops.mean(ops.relu(ops.maximum(above, below) - reach), axis=-1)


def _sprawl(parameters: Tensor) -> Tensor:
    """A cost for a logistic that is far wider than all the targets together.

    A row in a distant pile gets half its mass there by widening without end, and after that hardly moves towards it.
    """
    return ops.square(ops.relu(split_grid(parameters)[0][..., 1] - WIDE_LOG_SCALE))


def _as_supports(supports: Sequence[Support | dict]) -> tuple[Support, ...]:
    return tuple(Support(**each) if isinstance(each, dict) else each for each in supports)


def _by_row(values: Tensor, parameters: Tensor) -> Tensor:
    """`(rows,)`, shaped to broadcast with `(members, rows, ...)`."""
    return ops.reshape(values, (1, -1, *[1] * (len(parameters.shape) - 2)))
