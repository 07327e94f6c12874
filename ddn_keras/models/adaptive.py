"""The default model: the paper's three parts, on a grid of bins that follows each row."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import keras
import numpy as np
from keras import ops

from ddn_keras.data.inputs import Targets
from ddn_keras.data.summary import Summary
from ddn_keras.distributions.histogram import Histogram, bin_shares
from ddn_keras.distributions.joint import Chain
from ddn_keras.distributions.logistic import Logistic, TruncatedLogistic
from ddn_keras.distributions.mixture import mix
from ddn_keras.distributions.observed import Interval, Link, Observed
from ddn_keras.distributions.support import Support
from ddn_keras.distributions.tensors import Tensor, constant
from ddn_keras.distributions.univariate import Univariate
from ddn_keras.layers import (
    MemberDense,
    MemberDropout,
    MultiscaleSoftmaxHead,
    PeriodicEmbedding,
    UpsampleConvBlock1D,
    VariationalBottleneck,
)
from ddn_keras.layers.arguments import positive_int
from ddn_keras.models.density_model import DensityModel, RowLosses
from ddn_keras.models.paper import LATENT_CHANNELS, plan_upsampling
from ddn_keras.models.target_links import TargetLinks, make_supports

MAX_BINS = 4096
MEMBER_OPTIONS = ("frequency_scale", "input_noise", "dropout", "beta", "moving_grid")
LOG_SCALE_RANGE = (-9.0, 4.0)
INITIAL_LOG_SCALE = -0.5  # a logistic of about unit variance


@keras.saving.register_keras_serializable("ddn_keras")
class AdaptiveDDN(DensityModel):
    """`build_ddn(preset="default")`. The bins partition `sigmoid((z - loc) / scale)`, where `z` is the warped target.

    With one target, the output is `(rows, members, 2 + num_bins)`: `loc`, `log(scale)` and the bins'
    log-masses. With several it is a context, from which each target's parameters follow given the earlier ones.

    Args:
        hidden_units, depth: the width and number of the encoder's layers.
        frequency_scale: see `PeriodicEmbedding`; 0 leaves the plain features only.
        periodic_features: how many features have periodic embeddings, if not all: see `num_chosen` there.
        input_noise: the standard deviation of noise added to the scaled features in training.
        dropout: the rate after each of the encoder's layers.
        latent_dim, filters, num_bins, num_scales, beta: as for `PaperDDN`.
        moving_grid: `False` gives every row the same `loc` and `scale`.
        members: how many networks to train side by side, and mix. `frequency_scale`, `input_noise`,
            `dropout`, `moving_grid` and `beta` may each be a list with a value for each.
        resolution: the target takes only multiples of this: 1 for counts and ratings.
        point_masses: values that have a probability of their own, such as `[0]`.
        bounds: `(low, high)`, with `None` for an open end.
        censored: `y` has two columns, the lowest and highest that the target may have been. One target only.
        supports: a `Support` for each target, in place of `resolution`, `point_masses` and `bounds`.
    """

    max_targets = 32

    def __init__(
        self,
        num_features: int | None = None,
        num_targets: int = 1,
        hidden_units: int = 64,
        depth: int = 2,
        frequency_scale: float | Sequence[float] = 0.3,
        input_noise: float | Sequence[float] = 0.0,
        dropout: float | Sequence[float] = 0.0,
        latent_dim: int = 32,
        filters: Sequence[int] = (4,),
        num_bins: int = 128,
        num_scales: int = 4,
        beta: float | Sequence[float] = 0.002,
        moving_grid: bool | Sequence[bool] = True,
        members: int = 1,
        resolution: Any = None,
        point_masses: Any = None,
        bounds: Any = None,
        censored: bool = False,
        supports: Sequence[Any] | None = None,
        periodic_features: int | None = None,
        **kwargs: Any,
    ) -> None:
        positive_int("num_targets", num_targets, self.max_targets)
        if censored and num_targets > 1:
            raise ValueError("Censoring is supported for one target only.")
        supports = supports or make_supports(num_targets, resolution, point_masses, bounds)
        supports = tuple(Support(**each) if isinstance(each, dict) else each for each in supports)
        options: dict[str, Any] = {"members": positive_int("members", members, 256)}
        for name, value in zip(MEMBER_OPTIONS, (frequency_scale, input_noise, dropout, beta, moving_grid), strict=True):
            if np.shape(value) not in ((), (members,)):
                raise ValueError(f"`{name}` must be one value, or one for each of the {members} members.")
            options[name] = np.broadcast_to(value, members).tolist()
        options |= {"hidden_units": hidden_units, "depth": depth, "latent_dim": latent_dim, "filters": list(filters)}
        options |= {"num_bins": num_bins, "num_scales": num_scales, "censored": censored}
        options |= {"supports": [asdict(support) for support in supports], "periodic_features": periodic_features}
        super().__init__(num_features, num_targets, options, **kwargs)

        self.supports, self.censored, self.members = supports, censored, members
        self.moving_grid = np.array(options["moving_grid"], "float32")
        self.target_links = TargetLinks(supports, name="target_links")
        self.seed_generator = keras.random.SeedGenerator(kwargs.get("seed"))
        # Equal and zero, unless an ensemble has been fitted to held-out rows.
        fixed = {"initializer": "zeros", "trainable": False, "dtype": "float32", "autocast": False}
        self.member_logits = self.add_weight((members,), name="member_logits", **fixed)
        self.log_widening = self.add_weight((members, num_targets), name="log_widening", **fixed)
        self.point_cost = members * (1 if num_targets == 1 else 4 * num_bins)

    @classmethod
    def network(cls, features: Any, num_targets: int, encoded: bool, **o: Any) -> tuple[Any, dict[str, Any]]:
        members, width = o["members"], positive_int("hidden_units", o["hidden_units"])
        x = features
        if not encoded:
            settings = {"noise": o["input_noise"], "num_chosen": o["periodic_features"]}
            x = PeriodicEmbedding(o["frequency_scale"], **settings, name="embedding")(x)
        for i in range(1 if encoded else positive_int("depth", o["depth"])):
            x = MemberDense(width, members, "silu", name=f"hidden_{i}")(x)
            x = MemberDropout(o["dropout"])(x)

        bins = positive_int("num_bins", o["num_bins"], MAX_BINS)
        _, factors = plan_upsampling(o["latent_dim"], (bins,), len(o["filters"]) + 1)
        parts: dict[str, Any] = {
            "grid": MemberDense(2 * num_targets, members, gain=0.0, dtype="float32", name="grid"),
            "bottleneck": VariationalBottleneck(o["latent_dim"], o["beta"], members, 0.4, name="bottleneck"),
            "blocks": [
                *(
                    UpsampleConvBlock1D(n, f, False, "silu", members)
                    for n, f in zip(o["filters"], factors, strict=False)
                ),
                UpsampleConvBlock1D(1, factors[-1], False, None, members, gain=0.1),
            ],
            "head": MultiscaleSoftmaxHead(o["num_scales"], name="partition"),
        }
        outputs = x
        if num_targets > 1:
            parts["conditioner"] = [MemberDense(width, members, "silu") for _ in range(2)]
            parts["regression"] = MemberDense(num_targets, members, gain=0.0, dtype="float32")
            # These layers run outside the graph; calling them here builds their weights.
            parts["regression"](keras.KerasTensor((members, None, num_targets)))
            x = keras.KerasTensor((members, None, width + 2 * num_targets))
            for layer in parts["conditioner"]:
                x = layer(x)
        grid = parts["grid"](x * np.reshape(o["moving_grid"], (-1, 1, 1)).astype("float32"))
        log_masses = _decode(parts, parts["bottleneck"](x))
        if num_targets > 1:
            return ops.transpose(outputs, (1, 0, 2)), parts
        rows_last = ops.concatenate([ops.swapaxes(values, 1, 2) for values in (grid, log_masses)], axis=1)
        return ops.transpose(rows_last, (2, 0, 1)), parts

    def default_optimizer(self, learning_rate: float | None) -> keras.Optimizer:
        # The rate falls like 1 / step, so the weights settle without a horizon at which learning stops.
        schedule = keras.optimizers.schedules.InverseTimeDecay(learning_rate or 5e-3, 500, 1.0)
        return keras.optimizers.AdamW(schedule, weight_decay=0.01, beta_2=0.95, global_clipnorm=1.0)

    def fit_scaling(self, summary: Summary) -> tuple[np.ndarray, np.ndarray]:
        return self.target_links.adapt(summary)

    def row_cost(self) -> int:
        if self.encoder:
            return super().row_cost()
        embedding = self.get_layer("embedding")
        return max(super().row_cost(), *(3 * int(np.prod(w.shape)) for w in (embedding.phases, embedding.visible)))

    def member_weights(self) -> list[keras.Variable]:
        """The weights whose first axis is the members': all but the scaling."""
        shared = [self.feature_scaler, self.target_scaler, self.target_links, self.encoder]
        ids = {id(weight) for layer in shared if layer for weight in layer.weights}
        return [weight for weight in self.weights if id(weight) not in ids]

    def select(self, members: Sequence[int]) -> "AdaptiveDDN":
        """A new model of these members alone."""
        config: dict[str, Any] = self.get_config() | {"members": len(members)}
        model = self.from_config(config | {name: [config[name][i] for i in members] for name in MEMBER_OPTIONS})
        own = {id(weight) for weight in self.member_weights()}
        model.set_weights([np.array(w)[list(members)] if id(w) in own else np.array(w) for w in self.weights])
        return model

    def family(self, outputs: Tensor) -> Any:
        outputs, links = ops.transpose(outputs, (1, 0, 2)), self.target_links.links()
        log_weights = ops.log_softmax(self.member_logits)[:, None, None]

        def latent(target: int, parameters: Tensor) -> Univariate:
            return _latent(parameters, [links[target]])

        def widen(target: int, parameters: Tensor) -> Tensor:
            change = self.log_widening[:, target : target + 1] * constant(np.arange(parameters.shape[-1]) == 1)
            return parameters + ops.reshape(change, (self.members, *[1] * (len(parameters.shape) - 2), -1))

        def parameters(target: int, earlier: list[Tensor]) -> Tensor:
            features = [link.feature(value) for link, value in zip(links, earlier, strict=False)] or [
                ops.zeros((1, 1, 1))
            ]
            features += [ops.zeros_like(features[0])] * (self.num_targets - len(features))
            known: Tensor = sum(
                f[..., None] * constant(hot) for f, hot in zip(features, np.eye(self.num_targets), strict=True)
            )
            return widen(target, self._condition(outputs, known, np.array([target]), training=False)[0])

        if self.num_targets == 1:
            return Observed(mix(latent(0, widen(0, outputs)), log_weights), links[0])
        return Chain(parameters, latent, links, log_weights)

    def row_losses(self, outputs: Tensor, targets: Targets, training: bool) -> RowLosses:
        latent, seen, penalty = self.teacher_forced(outputs, targets, training)
        # `Histogram.log_mass` at every scale. The base alone learns where the grid goes; the bins learn the rest.
        smooth = (latent.base.log_mass(seen.low, seen.high, seen.width) + seen.log_factor)[..., 0]
        shares = bin_shares(latent.base, seen.low, seen.high, latent.num_bins)[..., 0, :]
        by_target = (ops.swapaxes(values, 1, 2) for values in (latent.log_masses, shares))
        scales = [ops.swapaxes(scale, 1, 2) for scale in self.parts["head"].log_likelihoods(*by_target)]
        heights = [log_mass + float(np.log(latent.num_bins >> i)) for i, log_mass in enumerate(scales)]
        units = ops.cast(seen.is_density[..., 0], "float32") * self.log_target_scales()
        loss = -ops.sum(self.target_links.grid_weights(targets) * smooth + sum(heights) / len(heights), axis=-1)
        return RowLosses(loss, ops.sum(smooth + heights[0] - units, axis=-1), penalty)

    def teacher_forced(
        self, outputs: Tensor, targets: Targets, training: bool, log_widening: Tensor = 0.0
    ) -> tuple[Histogram, Interval, Tensor]:
        """Each target's latent distribution given the true earlier ones, in a batch of `(members, rows, targets)`.

        Also where the targets put the latent variables, `(rows, targets, 1)`, and any KL term not yet counted.
        """
        outputs, links = ops.transpose(outputs, (1, 0, 2)), self.target_links.links()
        if training:
            noise = keras.random.uniform(ops.shape(targets.low), -0.5, 0.5, "float32", self.seed_generator)
            targets = self.dither(targets, noise)
        low, high = (ops.unstack(ends, self.num_targets, axis=1) for ends in targets)
        intervals = [link.interval(*ends) for link, *ends in zip(links, low, high, strict=True)]
        seen = Interval(*(ops.stack(field, axis=-1)[..., None] for field in zip(*intervals, strict=True)))
        if self.num_targets == 1:  # `outputs[:, :, None]`, in a way that XLA cancels against the decoder's layout
            return _latent(ops.moveaxis(ops.swapaxes(outputs, 1, 2)[:, None], -1, 1), links, log_widening), seen, 0.0
        known = ops.stack([link.feature(y) for link, y in zip(links, low, strict=True)], axis=-1)[None, :, None]
        parameters, penalty = self._condition(outputs, known, np.arange(self.num_targets), training)
        return _latent(parameters, links, log_widening), seen, ops.sum(penalty, axis=-1)

    def dither(self, targets: Targets, noise: Tensor) -> Targets:
        """Moves each value recorded to a step `h` by `noise * h`, so that no spike narrower than `h` pays."""
        moved = targets.low + noise * self.target_links.steps
        free = [
            ~link.is_point_mass(targets.low[:, j]) & (moved[:, j] > link.low) & (moved[:, j] < link.high)
            for j, link in enumerate(self.target_links.links())
        ]
        free = ops.stack(free, axis=1) & ops.equal(targets.low, targets.high)
        return Targets(*(ops.where(free, moved, ends) for ends in targets))

    def _condition(self, context: Tensor, known: Tensor, targets: np.ndarray, training: bool) -> tuple[Tensor, Tensor]:
        """The parameters of `targets`, and their KL terms, given all targets' features `known`, of which each
        reads the earlier ones only. `known` broadcasts with `(members, rows, len(targets), num_targets)`."""
        parts, count = self.parts, self.num_targets
        which = constant(np.eye(count)[targets])
        known = ops.clip(known, -20.0, 20.0) * constant(np.tri(count, k=-1)[targets])
        zeros = ops.zeros_like(known[..., :1] + context[:, :, None, :1])
        known, rows, points = known + zeros, ops.shape(zeros)[1], ops.shape(zeros)[2]

        def flat(values: Tensor) -> Tensor:
            return ops.reshape(values, (self.members, -1, values.shape[-1]))

        def unflat(values: Tensor) -> Tensor:
            return ops.cast(ops.reshape(values, (self.members, rows, points, values.shape[-1])), "float32")

        x = flat(ops.concatenate([context[:, :, None] + zeros, known, which + zeros], axis=-1))
        for layer in parts["conditioner"]:
            x = layer(x)
        x = x + ops.cast(flat(context[:, :, None] + zeros), x.dtype)
        moving = constant(self.moving_grid)[:, None, None]
        grid = unflat(parts["grid"](ops.cast(x, "float32") * moving))
        loc = grid[..., :count] + unflat(parts["regression"](flat(known) * moving))
        own = [ops.sum(values * which, axis=-1, keepdims=True) for values in (loc, grid[..., count:])]
        z, penalty = parts["bottleneck"].encode(x, training)
        return ops.concatenate([*own, unflat(_decode(parts, z))], axis=-1), unflat(penalty[..., None])[..., 0]


def _decode(parts: dict[str, Any], z: Any) -> Any:
    members, _, size = z.shape
    x = ops.reshape(z, (members, -1, size // LATENT_CHANNELS, LATENT_CHANNELS))
    for block in parts["blocks"]:
        x = block(x)
    return parts["head"](ops.squeeze(x, -1))


def _latent(parameters: Tensor, links: Sequence[Link], log_widening: Tensor = 0.0) -> Histogram:
    """With several `links`, the last batch axis of `parameters` is the targets'."""
    # Split with the rows last, as the network joined them: the gradient of a plain slice is slow.
    grid, log_masses = (ops.moveaxis(part, -1, 1) for part in ops.split(ops.moveaxis(parameters, 1, -1), [2], axis=-2))
    log_scale = ops.clip(grid[..., 1:] + log_widening + INITIAL_LOG_SCALE, *LOG_SCALE_RANGE)
    base: Any = Logistic(grid[..., :1], log_scale)
    if any(link.support.is_truncated for link in links):
        cuts = (ops.stack(ends)[:, None] for ends in zip(*(link.cuts() for link in links), strict=True))
        base = TruncatedLogistic(base, *cuts)
    return Histogram(base, log_masses)
