"""Holds what the default model learns about each target before training."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import keras
import numpy as np
from keras import ops

from ddn_keras.data.inputs import Targets
from ddn_keras.data.summary import Summary, recording_step, typical_values
from ddn_keras.distributions.observed import Link
from ddn_keras.distributions.support import Scaling, Support
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.distributions.warp import POWERS, Warp, fit_warp

# A pile of rows on a bound, such as exact zeros, widens the logistic that must cover both it and the rest. A strong
# warp would stretch that wide tail until the mean was far too high. So a pile counts for at most this
# share of the rows in placing the grid, and a larger one rules out the strongest warp.
PILE_SHARE = 0.3


class TargetLinks(keras.Layer):
    """Each target's `Link` and recording step, in variables, so that they travel with the weights."""

    def __init__(self, supports: Sequence[Support], **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.supports = supports
        count, landmarks = len(supports), 2 + max(len(support.point_masses) for support in supports)
        self.warps = self.add_weight((count, len(Warp._fields)), "ones", trainable=False, name="warps")
        self.landmarks = self.add_weight((count, landmarks), "zeros", trainable=False, name="landmarks")
        self.steps = self.add_weight((count,), "zeros", trainable=False, name="steps")
        self.built = True

    def links(self) -> list[Link]:
        warps = [Warp(*(self.warps[j, i] for i in range(len(Warp._fields)))) for j in range(len(self.supports))]
        return [Link(support, warps[j], self.landmarks[j]) for j, support in enumerate(self.supports)]

    def grid_weights(self, targets: Targets) -> Tensor:
        """How much each of a batch's `(rows, targets)` counts in placing the grid."""
        if not any(value in support.limits for support in self.supports for value in support.point_masses):
            return 1.0
        columns = zip(self.links(), ops.unstack(targets.low, len(self.supports), axis=1), strict=True)
        piled = [link.is_point_mass(y) & ((y == link.low) | (y == link.high)) for link, y in columns]
        piled = ops.stack(piled, axis=1) & ops.equal(*targets)
        share = ops.clip(ops.mean(ops.cast(piled, "float32"), axis=0), PILE_SHARE, 0.99)
        return ops.where(piled, (1 / share - 1) / (1 / PILE_SHARE - 1), 1.0)

    def adapt(self, summary: Summary) -> tuple[np.ndarray, np.ndarray]:
        """Fits each target's warp, and returns the offsets and scales that it assumes."""
        scalings, warps, steps = [], [], []
        for y, support in zip(summary.targets.T, self.supports, strict=True):
            # The warp shapes the continuous part, so the point masses have no say in it.
            free = ~np.isin(y, support.point_masses)
            crowded = np.average(~free, weights=summary.weights) > PILE_SHARE
            free = free if free.any() and np.ptp(y[free]) > 0 else np.ones_like(free)
            warp = fit_warp(typical_values(y[free], summary.weights[free]), POWERS[:-1] if crowded else POWERS)
            if support.resolution:
                scale = support.resolution
                offset = support.origin + scale * np.round((warp.centre - support.origin) / scale)
            else:  # measured from a point mass, values close to it stay distinct from it in float32
                scale = warp.width * warp.spread
                offset = min(support.point_masses, key=lambda value: abs(value - warp.centre), default=warp.centre)
            scalings.append(Scaling(offset, scale, support))
            warps.append(warp._replace(centre=(warp.centre - offset) / scale, width=warp.width / scale))
            steps.append(0.0 if support.resolution else recording_step(y) / scale)
        self.warps.assign(np.array(warps, "float32"))
        self.landmarks.assign(np.stack([np.resize(s.landmarks(), self.landmarks.shape[1]) for s in scalings]))
        self.steps.assign(np.array(steps, "float32"))
        return np.array([s.offset for s in scalings]), np.array([s.scale for s in scalings])


def make_supports(num_targets: int, resolution: Any, point_masses: Any, bounds: Any) -> list[Support]:
    """With several targets, each argument is one value for all, or a list with an entry for each."""
    arguments = {"resolution": resolution, "point_masses": point_masses, "bounds": bounds}
    columns = [per_target(name, value, num_targets) for name, value in arguments.items()]
    return [
        Support(step, 0.0, () if masses is None else tuple(np.ravel(masses)), *read_bounds(ends))
        for step, masses, ends in zip(*columns, strict=True)
    ]


def per_target(name: str, value: Any, num_targets: int) -> list[Any]:
    is_shared = value is None or np.isscalar(value) or (name == "bounds" and _is_pair(value))
    if num_targets == 1 or is_shared:
        return [value] * num_targets
    if len(value) != num_targets:
        raise ValueError(f"`{name}` must have an entry for each of the {num_targets} targets. Received: {value}.")
    return list(value)


def read_bounds(bounds: Any) -> tuple[Any, Any]:
    if bounds is not None and not _is_pair(bounds):
        raise ValueError(f"`bounds` must be (low, high), with None for an open end. Received: {bounds}.")
    return (None, None) if bounds is None else tuple(bounds)


def _is_pair(value: Any) -> bool:
    return not np.isscalar(value) and len(value) == 2 and all(end is None or isinstance(end, Real) for end in value)
