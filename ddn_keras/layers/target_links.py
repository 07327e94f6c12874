"""Holds what the default model learns about each target before training."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.families.logistic import Tails
from ddn_keras.distributions.families.observed import GAP, Interval, Latents, Link
from ddn_keras.distributions.families.warp import POWERS, Warp, fit_warp, root_warp, typical_values
from ddn_keras.distributions.observations import Labels, Targets
from ddn_keras.distributions.recognition import MAX_POINT_MASSES, recording_step, widen_edges
from ddn_keras.distributions.support import LARGEST, Scaling, Support
from ddn_keras.distributions.tensors import FAR, Tensor
from ddn_keras.layers.standardize import Standardize

# A pile of rows on a bound, such as exact zeros, widens the logistic that must cover both it and the rest. A strong
# warp would stretch that wide tail until the mean was far too high. So a pile counts for at most this
# share of the rows in placing the grid, and a larger one rules out the strongest warp.
PILE_SHARE = 0.3
FAR_MASS = 5.0  # standard deviations of the other targets
MIN_TAIL_SCALE = 0.1  # in standard deviations of the warped target: a sharp end must not rule out a stray past it


class TargetLinks(keras.Layer):
    """Each target's scaling, `Link`, `Tails` and recording step, in variables, so that they travel with the weights."""

    def __init__(self, supports: Sequence[Support], **kwargs: object) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.supports = tuple(supports)
        self.count = len(supports)
        landmarks = 2 + max(MAX_POINT_MASSES, *(len(support.point_masses) for support in supports))
        self.warps = self.add_weight((self.count, len(Warp._fields)), "ones", trainable=False, name="warps")
        self.landmarks = self.add_weight((self.count, landmarks), "zeros", trainable=False, name="landmarks")
        self.steps = self.add_weight((self.count,), "zeros", trainable=False, name="steps")
        self.tails = self.add_weight((self.count, len(Tails._fields)), "zeros", trainable=False, name="tails")
        self.free_tails()
        self.cuts = self.add_weight((self.count, 2), "zeros", trainable=False, name="cuts")
        # `supports` as the bytes of its JSON. It shapes the graph, so it is also kept as an attribute.
        self.text = self.add_weight((self.count * (200 + 28 * landmarks),), "zeros", trainable=False, name="supports")
        self.scaler = Standardize(name="scaling")
        self.scaler.build((None, self.count))
        self.built = True

    def links(self) -> list[Link]:
        warps = [Warp(*(self.warps[j, i] for i in range(len(Warp._fields)))) for j in range(self.count)]
        return [Link(support, warps[j], self.landmarks[j]) for j, support in enumerate(self.supports)]

    def scalings(self) -> list[Scaling]:
        self.recall_supports()
        offsets, scales = self.scaler.get_statistics().tolist()
        return [Scaling(*target) for target in zip(offsets, scales, self.supports, strict=True)]

    def recall_supports(self) -> None:
        """Brings the attribute in line with the variable, which `set_weights` may have changed."""
        if text := np.array(self.text).astype("uint8").tobytes().rstrip(b"\0"):
            supports = tuple(Support(**fields) for fields in json.loads(text))
            if supports != self.supports:
                self.supports = supports

    def scale(self, low: Tensor, high: Tensor) -> Targets:
        """`Labels.scaled` for tensors of float32, whose rounding must not move a value off a point mass."""

        def column(y: Tensor, scaled: Tensor, link: Link) -> Tensor:
            for value, mass in zip(link.support.point_masses, link.point_masses, strict=True):
                scaled = ops.where(y == float(np.float32(value)), mass, scaled)
            return ops.minimum(ops.maximum(scaled, link.low), link.high)

        def both(y: Tensor) -> Tensor:
            scaled = ops.clip(self.scaler.call(y), -LARGEST, LARGEST)
            return ops.stack([column(y[:, j], scaled[:, j], link) for j, link in enumerate(self.links())], axis=1)

        return Targets(both(low), both(high))

    def latents(self, targets: Targets, noise: Tensor = None) -> Latents:
        """`noise`, from -0.5 to 0.5, dithers the targets."""
        targets = Targets(*map(ops.convert_to_tensor, targets))
        if noise is not None:
            targets = self._dither(targets, noise)
        links = list(enumerate(self.links()))
        each = [link.interval(targets.low[:, j], targets.high[:, j]) for j, link in links]
        seen = Interval(*(ops.stack(field, axis=-1)[..., None] for field in zip(*each, strict=True)))
        known = ops.stack([link.feature(targets.low[:, j]) for j, link in links], axis=-1)
        return Latents(seen, known, self._grid_weights(targets), targets.low)

    def cuts_of(self, target: int) -> Tensor | None:
        return self.cuts[target] if self.supports[target].is_truncated else None

    def free_tails(self) -> None:
        self.tails.assign(np.tile(np.array(Tails(), "float32"), (self.count, 1)))

    def observe(self, z: Tensor) -> Tensor:
        """The scaled targets that latent values `(..., targets, points)` stand for."""
        return ops.stack([link.observe(z[..., j, :]) for j, link in enumerate(self.links())], axis=-2)

    def _dither(self, targets: Targets, noise: Tensor) -> Targets:
        """Moves each value recorded to a step `h` by `noise * h`, so that no spike narrower than `h` pays."""
        moved = targets.low + noise * self.steps
        free = [
            ~link.is_point_mass(targets.low[:, j]) & (moved[:, j] > link.low) & (moved[:, j] < link.high)
            for j, link in enumerate(self.links())
        ]
        free = ops.stack(free, axis=1) & ops.equal(targets.low, targets.high)
        return Targets(*(ops.where(free, moved, ends) for ends in targets))

    def _grid_weights(self, targets: Targets) -> Tensor:
        """How much each of a batch's `(rows, targets)` counts in placing the grid."""
        if not any(value in support.limits for support in self.supports for value in support.point_masses):
            return ops.ones_like(targets.low)
        columns = zip(self.links(), ops.unstack(targets.low, self.count, axis=1), strict=True)
        piled = [link.is_point_mass(y) & ((y == link.low) | (y == link.high)) for link, y in columns]
        piled = ops.stack(piled, axis=1) & ops.equal(*targets)
        share = ops.clip(ops.mean(ops.cast(piled, "float32"), axis=0), PILE_SHARE, 0.99)
        return ops.where(piled, (1 / share - 1) / (1 / PILE_SHARE - 1), 1.0)

    def adapt(self, labels: Labels, supports: Sequence[Support], accumulates: bool = False) -> None:
        """Fits each target's scaling, warp and tails. A target that `accumulates` is a sum over an exposure."""
        scalings, warps, steps = [], [], []
        for y, support in zip(labels.values.T, supports, strict=True):
            y = support.snap(y)
            warp = root_warp(y, support.resolution) if accumulates else _fit_warp(y, labels.weights, support)
            scaling = _choose_scaling(warp, support)
            scalings.append(scaling)
            centre = (warp.centre - scaling.offset) / scaling.scale
            warps.append(warp._replace(centre=centre, width=warp.width / scaling.scale))
            steps.append(0.0 if support.resolution else recording_step(y) / scaling.scale)
        self.scaler.set_statistics(np.array([s.offset for s in scalings]), np.array([s.scale for s in scalings]))
        self.warps.assign(np.array(warps, "float32"))
        self.steps.assign(np.array(steps, "float32"))
        self.set_supports(supports)
        self.tails.assign(self._fit_tails(labels))

    def extend(self, labels: Labels) -> None:
        """Makes room for further targets, and keeps the meaning of what the network has learned."""
        self.recall_supports()
        supports = list(map(widen_edges, self.supports, labels.low.T, labels.high.T))
        warps = np.array(self.warps)
        for warp, old, new in zip(warps, self.supports, supports, strict=True):
            if old.low in old.point_masses and new.low != old.low:  # it now opens a gap below all the rest
                warp[Warp._fields.index("shift")] += GAP * warp[Warp._fields.index("spread")]
        self.warps.assign(warps)
        self.set_supports(supports)
        old_tails, new_tails = np.array(self.tails), self._fit_tails(labels)
        passed = np.stack([new_tails[:, 0] < old_tails[:, 0], new_tails[:, 1] > old_tails[:, 1]], axis=1)
        self.tails.assign(np.where(np.tile(passed, 2), new_tails, old_tails))

    def set_supports(self, supports: Sequence[Support]) -> None:
        text = json.dumps([asdict(support) for support in supports], default=float).encode()
        self.text.assign(np.frombuffer(text.ljust(self.text.shape[0], b"\0"), "uint8").astype("float32"))
        scalings = self.scalings()
        if all(scaling.scale for scaling in scalings):  # else `adapt` is still to come
            size = self.landmarks.shape[1]
            self.landmarks.assign(np.stack([np.resize(scaling.landmarks(), size) for scaling in scalings]))
            self.cuts.assign(np.array([link.cuts() for link in self.links()]))

    def _fit_tails(self, labels: Labels) -> np.ndarray:
        """`(targets, 4)`. Rows censored with an open end hide the tail on that side, which is then left free."""
        values = labels.values
        scaled = Labels(values, values, labels.weights).scaled(self.scalings()).low
        extremes = min(int(np.sqrt(len(scaled))) + 1, len(scaled))
        tails = []
        for j, link in enumerate(self.links()):
            ordered = np.sort(scaled[:, j])
            lowest = np.array(link.edge(ops.convert_to_tensor(ordered[:extremes]), inclusive=False))
            highest = np.array(link.edge(ops.convert_to_tensor(ordered[-extremes:]), inclusive=True))
            low, low_scale = _upper_tail(-lowest, np.isinf(labels.low[:, j]).any())
            high, high_scale = _upper_tail(highest, np.isinf(labels.high[:, j]).any())
            tails.append(Tails(-low, high, low_scale, high_scale))
        return np.array(tails, "float32")


def _upper_tail(largest: np.ndarray, is_hidden: bool) -> tuple[float, float]:
    """The end of the data, and the scale of an exponential tail: the mean excess of the `largest` over their least."""
    if is_hidden or largest.max() >= FAR / 2:
        return FAR, FAR
    largest = largest[largest > -FAR / 2]  # not those on the opposite edge
    if len(largest) < 2:
        return FAR, FAR
    return largest.max(), max((largest - largest.min()).sum() / (len(largest) - 1), MIN_TAIL_SCALE)


def _fit_warp(y: np.ndarray, weights: np.ndarray, support: Support) -> Warp:
    """The warp shapes the continuous part, so a point mass has no say in it, unless it must be drawn in from afar."""
    free = ~np.isin(y, support.point_masses)
    is_crowded = np.average(~free, weights=weights) > PILE_SHARE
    if not free.any() or np.ptp(y[free]) == 0:
        free = np.ones_like(free)
    elif not is_crowded:
        free |= np.abs(y - np.median(y[free])) > FAR_MASS * y[free].std()
    return fit_warp(typical_values(y[free], weights[free]), POWERS[:-1] if is_crowded else POWERS)


def _choose_scaling(warp: Warp, support: Support) -> Scaling:
    if step := support.resolution:
        return Scaling(support.origin + step * np.round((warp.centre - support.origin) / step), step, support)
    # Measured from a point mass, values close to it stay distinct from it in float32.
    offset = min(support.point_masses, key=lambda value: abs(value - warp.centre), default=warp.centre)
    return Scaling(offset, warp.width * warp.spread, support)
