"""The columns that `ddn predict` writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ddn_keras.distributions import Distribution
from ddn_keras.distributions.conformal import Calibration


@dataclass
class Request:
    mean: bool = False
    std: bool = False
    mode: bool = False
    quantiles: Sequence[float] = ()
    intervals: Sequence[float] = ()
    above: Sequence[float] = ()
    below: Sequence[float] = ()
    pdf: Sequence[float] = ()
    samples: int = 0
    outlier: bool = False
    explain: bool = False
    unfamiliar: bool = False
    keep: Sequence[str] = ()
    seed: int = 0


def answer_columns(
    dist: Distribution, request: Request, calibration: Calibration | None, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """Each column's name and values, target by target."""
    amounts = {label: each.reshape(len(dist), -1) for label, each in _amounts(dist, request, calibration, rng)}
    for j, target in enumerate(names_of(dist)):
        one = dist.marginal(j)
        digits = 6 - int(np.floor(np.log10(one.scales[0])))  # past a millionth of the scale is rounding noise
        for label, columns in amounts.items():
            exact = np.isin(columns[:, j], one.supports[0].point_masses)
            yield f"{target}_{label}", np.where(exact, columns[:, j], columns[:, j].round(digits))
        yield from ((f"{target}_p_above_{value:.15g}", significant(one.sf(value))) for value in request.above)
        yield from ((f"{target}_p_at_most_{value:.15g}", significant(one.cdf(value))) for value in request.below)
        if request.pdf:
            labels = (f"{target}_pdf_{value:.12g}" for value in request.pdf)
            yield from zip(labels, significant(one.pdf_grid(request.pdf)).T, strict=True)


def names_of(dist: Distribution) -> Sequence[str]:
    return dist.target_names or [f"y{j}" for j in range(dist.num_targets)]


def significant(values: np.ndarray) -> np.ndarray:
    unit = 10 ** (np.floor(np.log10(np.maximum(values, 1e-40))) - 5)
    return (np.round(values / unit) * unit).astype("float32")  # which is written with those six digits


def _amounts(
    dist: Distribution, request: Request, calibration: Calibration | None, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """The answers that are in the targets' units."""
    yield from ((name, getattr(dist, name)()) for name in ("mean", "std", "mode") if getattr(request, name))
    if request.quantiles:
        labels = (f"q{level:g}" for level in request.quantiles)
        yield from zip(labels, dist.marginal_quantiles(request.quantiles).swapaxes(0, 1), strict=True)
    for coverage in request.intervals:
        if calibration and calibration.can_cover(coverage):
            ends = calibration.interval(dist, coverage)
        else:
            ends = dist.marginal_quantiles([(1 - coverage) / 2, (1 + coverage) / 2]).swapaxes(1, 2)
        yield f"low{100 * coverage:g}", ends[..., 0]
        yield f"high{100 * coverage:g}", ends[..., 1]
    if request.samples:
        draws = dist.sample(request.samples, rng)
        yield from ((f"sample{k + 1}", draws[:, k]) for k in range(request.samples))
