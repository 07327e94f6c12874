"""Which values a target can take, and the change between its own units and the network's."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ddn_keras.distributions.tensors import Tensor, clip

LARGEST = 1e15  # scaled values are clipped here, so that an infinite one stays usable in float32
LATTICE_TOLERANCE = 1e-4  # of a step
POINT_MASS_WIDTH = 0.05  # modes and regions rank a point mass as if spread over this much of a scaled unit


@dataclass(frozen=True)
class Support:
    """The values that one target can take.

    Attributes:
        resolution: if set, only `origin + k * resolution` for whole `k`.
        point_masses: values of a continuous target that have a probability of their own.
        low, high: there is no mass outside them.
        inferred: the bounds were read off the data, so `log_prob` outside is very low rather than `-inf`.
    """

    resolution: float | None = None
    origin: float = 0.0
    point_masses: tuple[float, ...] = ()
    low: float | None = None
    high: float | None = None
    inferred: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "point_masses", tuple(sorted({float(value) for value in self.point_masses})))
        low, high = self.limits
        object.__setattr__(self, "low", None if low == -np.inf else low)
        object.__setattr__(self, "high", None if high == np.inf else high)
        if not low < high:
            raise ValueError(f"`bounds` must be (low, high) with low < high. Received: {(low, high)}.")
        if self.resolution is not None and not 0 < self.resolution < np.inf:
            raise ValueError(f"`resolution` must be a positive number or None. Received: {self.resolution}.")
        if self.resolution and self.point_masses:
            raise ValueError("With a `resolution` every value has a probability, so leave `point_masses` out.")
        if not all(low <= value <= high and np.isfinite(value) for value in self.point_masses):
            raise ValueError(f"`point_masses` must lie within the bounds. Received: {self.point_masses}.")

    @property
    def limits(self) -> tuple[float, float]:
        return (-np.inf if self.low is None else float(self.low), np.inf if self.high is None else float(self.high))

    @property
    def is_truncated(self) -> bool:
        return any(bound is not None and not self.piles_on(bound) for bound in (self.low, self.high))

    def structure(self) -> list[object]:
        """All that shapes a graph. The values themselves reach it through variables."""
        sides = [(bound is None, self.piles_on(bound)) for bound in (self.low, self.high)]
        return [bool(self.resolution), [value in self.limits for value in self.point_masses], sides, self.inferred]

    def describe(self) -> str:
        notes = [f"in steps of {self.resolution:g}" if self.resolution else "continuous"]
        notes += [f"point mass at {value:g}" for value in self.point_masses]
        ends = {"at least": self.low, "at most": self.high}
        return ", ".join(notes + [f"{word} {end:g}" for word, end in ends.items() if end is not None])

    def snap(self, y: Tensor, xp: ModuleType = np) -> Tensor:
        """Reads a value that float32 has moved off a step, a point mass or a bound as that very value."""
        exact = [value for value in (*self.point_masses, self.low, self.high) if value is not None]
        exact = list(map(np.float64, exact))
        if self.resolution:
            step, origin = np.float64(self.resolution), np.float64(self.origin)
            exact.insert(0, origin + step * xp.floor((y - origin) / step + 0.5))
        result = y
        for value in exact:
            result = xp.where(y == xp.asarray(xp.asarray(value, "float32"), "float64"), value, result)
        return result

    def piles_on(self, bound: float | None) -> bool:
        """Whether the mass beyond `bound` gathers on it. Otherwise it is cut off."""
        return bound is not None and (self.resolution is not None or bound in self.point_masses)


@dataclass(frozen=True)
class Scaling:
    """`scaled = (y - offset) / scale` for one target, in float64.

    A target with a resolution has `scale == resolution`, so that its scaled values are whole numbers.
    Methods that take `xp` also serve the export, where it is TensorFlow's NumPy interface.
    """

    offset: float
    scale: float
    support: Support = Support()

    def to_scaled(self, y: Tensor, xp: ModuleType = np) -> Tensor:
        with np.errstate(over="ignore"):  # a value too large for float32 is simply not snapped
            y = self.support.snap(y, xp)
        return xp.asarray(clip((y - self.offset) / self.scale, -LARGEST, LARGEST, xp), "float32")

    def to_raw(self, scaled: Tensor, xp: ModuleType = np) -> Tensor:
        y = xp.asarray(scaled, "float64") * self.scale + self.offset
        for value in self.support.point_masses:  # land on them exactly, in spite of float32
            y = xp.where(scaled == self.to_scaled(value), np.float64(value), y)
        return clip(y, *self.support.limits, xp)

    def log_unit(self, y: Tensor, xp: ModuleType = np) -> Tensor:
        """What to add to a scaled log-density at `y` to have it in the target's own units."""
        result = xp.zeros_like(y) - np.log(self.scale)
        for value in self.support.point_masses:
            result = xp.where(self.to_scaled(y, xp) == self.to_scaled(value), np.log(POINT_MASS_WIDTH), result)
        return result

    def mass_width(self, y: np.ndarray) -> np.ndarray:
        """The factor that turns a scaled density at `y` into the probability of exactly `y`."""
        scaled = self.to_scaled(y)
        if self.support.resolution:
            low, high = self.landmarks()
            nearest = np.round(scaled)
            return (np.abs(scaled - nearest) <= LATTICE_TOLERANCE) * (low <= nearest) * (nearest <= high) * 1.0
        return np.isin(scaled, self.to_scaled(np.array(self.support.point_masses))) * POINT_MASS_WIDTH

    def landmarks(self) -> np.ndarray:
        """The scaled bounds, then the scaled point masses."""
        low, high = self.to_scaled(np.array(self.support.limits))
        if self.support.resolution:
            low, high = np.ceil(low - LATTICE_TOLERANCE), np.floor(high + LATTICE_TOLERANCE)
        return np.array([low, high, *self.to_scaled(np.array(self.support.point_masses))], "float32")
