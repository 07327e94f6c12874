"""The default model: an encoder, then a `DensityHead`, for each member of a small ensemble."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Self

import keras
import numpy as np
from keras import ops

from ddn_keras.data import streams
from ddn_keras.data.columns import fit_curve, without_wild_values
from ddn_keras.data.reader import Reader
from ddn_keras.data.streams import Data
from ddn_keras.data.summary import Summary
from ddn_keras.distributions import recognition
from ddn_keras.distributions.families.joint import Family
from ddn_keras.distributions.families.observed import Latents
from ddn_keras.distributions.observations import Targets
from ddn_keras.distributions.support import Support
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers import (
    ChainHead,
    DensityHead,
    ExposureHead,
    FeatureCurves,
    MemberDense,
    MemberDropout,
    MonotoneHead,
    PeriodicEmbedding,
    Standardize,
)
from ddn_keras.layers.arguments import positive_int
from ddn_keras.layers.chain_head import MAX_TARGETS
from ddn_keras.layers.density_head import RowLosses
from ddn_keras.layers.feature_curves import MAX_PIECES
from ddn_keras.models.density_model import DensityModel
from ddn_keras.models.graph import Network, Options
from ddn_keras.models.optimizer import SettlingAdamW
from ddn_keras.models.self_check import SelfCheck

MEMBER_OPTIONS = ("frequency_scale", "input_noise", "dropout", "beta", "moving_grid")
HEAD_OPTIONS = (
    *("latent_dim", "filters", "num_bins", "num_scales", "beta", "moving_grid", "members"),
    *("resolution", "point_masses", "bounds", "censored", "supports"),
)
DEFAULT_MEMBERS = 4


@keras.saving.register_keras_serializable("ddn_keras")
class AdaptiveDDN(DensityModel):
    """`build_ddn(preset="default")`. Its output is that of its `head`.

    Args:
        hidden_units, depth: the width and number of the encoder's layers.
        frequency_scale: see `PeriodicEmbedding`; 0 leaves the plain features only.
        periodic_features: how many features have periodic embeddings, if not all: see `num_chosen` there.
        input_noise: the standard deviation of noise added to the scaled features in training.
        dropout: the rate after each of the encoder's layers.
        members: how many networks to train side by side, and mix: 4, or 1 behind an `encoder`.
            `frequency_scale`, `input_noise`, `dropout`, `moving_grid` and `beta` may each have a value for each.
        holdout: the share of the rows that each member does not train on. `fit` ends on the weights that predicted
            those best, and takes the width of the answers from them. 0 is plain Keras training.
        feature_curves: whether skewed features are moved halfway to their ranks.
        monotone: for each feature, 1 if every quantile must rise with it, -1 if it must fall, and otherwise 0.
        exposed: the last feature is the log of an exposure. `DDNRegressor` sets it: see `ExposureHead`.
        latent_dim, filters, num_bins, num_scales, beta, moving_grid: see `DensityHead`.
        resolution, point_masses, bounds, censored, supports: likewise, or a list with an entry for each target.
    """

    max_targets = MAX_TARGETS
    keeps_rows = True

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
        members: int | None = None,
        resolution: recognition.Resolution = "auto",
        point_masses: recognition.PointMasses = "auto",
        bounds: recognition.Bounds = None,
        censored: bool = False,
        supports: Sequence[Support | dict] | None = None,
        periodic_features: int | None = None,
        holdout: float = 0.1,
        feature_curves: bool = True,
        monotone: Sequence[int] | None = None,
        exposed: bool = False,
        **kwargs: Data,
    ) -> None:
        if not 0 <= holdout <= 0.5:
            raise ValueError(f"`holdout` must be from 0 to 0.5. Received: holdout={holdout}.")
        if members is None:
            members = DEFAULT_MEMBERS if kwargs.get("encoder") is None else 1
        options: Options = {"members": positive_int("members", members, 256)}
        for name, value in zip(MEMBER_OPTIONS, (frequency_scale, input_noise, dropout, beta, moving_grid), strict=True):
            if np.shape(value) not in ((), (members,)):
                raise ValueError(f"`{name}` must be one value, or one for each of the {members} members.")
            options[name] = np.broadcast_to(value, members).tolist()
        options |= {"hidden_units": hidden_units, "depth": depth, "periodic_features": periodic_features}
        options |= {"latent_dim": latent_dim, "filters": list(filters), "num_bins": num_bins, "num_scales": num_scales}
        options |= {"resolution": resolution, "point_masses": point_masses, "bounds": bounds, "censored": censored}
        options |= {"holdout": holdout, "feature_curves": feature_curves and kwargs.get("scale_features") is not False}
        options |= {"monotone": _check_directions(monotone, num_features), "exposed": exposed}
        if (options["monotone"] or exposed) and (num_targets > 1 or kwargs.get("encoder") is not None):
            raise ValueError("`monotone` and `exposure` are supported for one target only, and with no `encoder`.")
        options["supports"] = supports and [each if isinstance(each, dict) else asdict(each) for each in supports]
        super().__init__(num_features, num_targets, _as_json(options), **kwargs)
        self.members = members
        self.censored = censored
        self.holdout = holdout
        self.point_cost = members * (1 if num_targets == 1 else 4 * num_bins)
        self._adapted_to: Summary | None = None  # until the next `fit` has used it

    @classmethod
    def network(cls, features: keras.KerasTensor, num_targets: int, encoded: bool, options: Options) -> Network:
        width = positive_int("hidden_units", options["hidden_units"])
        x = features
        if options["feature_curves"] and not encoded:
            x = FeatureCurves(name="curves")(x)
        directions = np.array(options["monotone"] or [0] * x.shape[-1])
        if options["exposed"]:
            directions[-1] = 1
        if directions.any():  # the encoder must not see these features
            rising = ops.matmul(x, np.diag(directions).astype("float32")[:, directions != 0])
            x = x * (directions == 0).astype("float32")
        if not encoded:
            settings = {"noise": options["input_noise"], "num_chosen": options["periodic_features"]}
            x = PeriodicEmbedding(options["frequency_scale"], **settings, name="embedding")(x)
        for i in range(1 if encoded else positive_int("depth", options["depth"])):
            x = MemberDense(width, options["members"], "silu", name=f"hidden_{i}")(x)
            x = MemberDropout(options["dropout"])(x)
        settings = {name: options[name] for name in HEAD_OPTIONS} | {"name": "head"}
        if directions.any():
            head = (ExposureHead if options["exposed"] else MonotoneHead)(width, rising.shape[-1], **settings)
            x = ops.concatenate([ops.cast(x, "float32"), ops.stack([rising] * options["members"])], axis=-1)
        else:
            head = DensityHead(**settings) if num_targets == 1 else ChainHead(num_targets, width, **settings)
        return head(x), {"head": head}

    @property
    def head(self) -> DensityHead:
        return self.parts["head"]

    @property
    def supports(self) -> Sequence[Support]:
        return self.head.supports

    @property
    def target_scaler(self) -> Standardize:  # type: ignore[override]
        return self.head.target_links.scaler

    def family(self, outputs: Tensor, variance: Tensor = None) -> Family:
        return self.head.family(outputs, variance)

    def row_losses(self, outputs: Tensor, targets: Targets | Latents, training: bool) -> RowLosses:
        return self.head.row_losses(outputs, targets, training)

    def scale_targets(self, y: Tensor) -> Targets:
        return self.head.scale(y)

    def mix_members(self, log_likelihoods: Tensor) -> Tensor:
        return ops.logsumexp(self.head.log_weights()[:, 0] + log_likelihoods, axis=0)

    def default_optimizer(self, learning_rate: float | None) -> keras.Optimizer:
        return SettlingAdamW(0.01, learning_rate=learning_rate or 5e-3, beta_2=0.95, global_clipnorm=1.0)

    def adapt_to(self, summary: Summary) -> None:
        """Features are scaled as the estimator scales numbers, so that a few wild cells do not flatten a column."""
        self.head.adapt_to(summary.labels, summary.distinct_labels())
        self._adapted_to = summary
        if not self.feature_scaler or not summary.whole_rows:
            return
        columns = summary.whole_rows[0].T
        tame = [without_wild_values(column) for column in columns]
        offsets = np.array([column.mean() for column in tame])
        scales = np.array([column.std() if np.ptp(column) else 0 for column in tame])
        scales = np.where(scales > 0, scales, summary.feature_std)  # a rare flag may be missing from the sample
        self.feature_scaler.set_statistics(offsets, scales)
        if self.arguments()["feature_curves"] and not self.encoder:
            self.get_layer("curves").set_curves(list(map(fit_curve, (columns - offsets[:, None]) / scales[:, None])))

    def prepare_fit(
        self, x: Data, y: Data, weights: Data, steps: int | None
    ) -> tuple[Data, Reader, list[keras.callbacks.Callback]]:
        is_first = not self.adapted
        x, reader, _ = super().prepare_fit(x, y, weights, steps)
        summary, self._adapted_to = self._adapted_to, None
        if isinstance(x, Iterator):
            first_batches, x = streams.peek(x)
            summary = self.summarize(iter(first_batches))
        elif not is_first and (summary is None or streams.can_be_read_again(x)):
            if streams.is_dataset(x):
                streams.check_dataset(x, reader)
            summary = self.summarize(
                streams.survey(x, steps, False) if streams.is_stream(x) else iter([(x, y, weights)])
            )
        assert summary is not None
        if not is_first:
            self.head.target_links.extend(summary.labels)
        check = SelfCheck.plan(self, summary, self.holdout)
        if check is None:
            return x, self.reader(), []
        return x, replace(self.reader(), member_mask=check.member_mask), [check]

    def row_cost(self) -> int:
        if self.encoder:
            return super().row_cost()
        embedding = self.get_layer("embedding")
        curves = MAX_PIECES * self.input.shape[1] * self.arguments()["feature_curves"]
        waves = 3 * max(math.prod(weight.shape) for weight in (embedding.phases, embedding.visible))
        return max(super().row_cost(), curves, waves)

    def blank_copy(self) -> Self:
        copy = super().blank_copy()
        copy.head.target_links.set_supports(self.supports)
        return copy

    def member_weights(self) -> list[keras.Variable]:
        """The weights whose first axis is the members': all but the scaling."""
        shared = [layer for layer in self.layers if isinstance(layer, Standardize | FeatureCurves | keras.Model)]
        ids = {id(weight) for layer in [*shared, self.head.target_links] for weight in layer.weights}
        return [weight for weight in self.weights if id(weight) not in ids and weight.ndim]

    def select(self, members: Sequence[int]) -> Self:
        """A new model of these members alone."""
        config: Options = self.get_config() | {"members": len(members), "seed": 0}
        model = self.from_config(config | {name: [config[name][i] for i in members] for name in MEMBER_OPTIONS})
        own = {id(weight) for weight in self.member_weights()}
        model.set_weights([np.array(w)[list(members)] if id(w) in own else np.array(w) for w in self.weights])
        model.feature_names = self.feature_names
        model.target_names = self.target_names
        return model


def _check_directions(monotone: Sequence[int] | None, num_features: int | None) -> list[int] | None:
    if monotone is None or not np.any(monotone):
        return None
    if np.shape(monotone) != (num_features,) or not np.isin(monotone, (-1, 0, 1)).all():
        raise ValueError(f"`monotone` must hold -1, 0 or 1 for each of the features. Received: {monotone}.")
    return list(map(int, monotone))


def _as_json(options: Options) -> Options:
    """Without arrays and tuples, so that equal options look equal."""
    return json.loads(json.dumps(options, default=lambda array: array.tolist()))
