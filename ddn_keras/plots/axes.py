"""What all the plots share."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ddn_keras.distributions import Distribution


def get_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it picks a window system

    return pyplot.subplots(layout="constrained")[1]


def label(ax: Axes, x: object = None, y: object = None) -> Axes:
    for setter, text in ((ax.set_xlabel, x), (ax.set_ylabel, y)):
        if text is not None:
            setter(str(text), parse_math=False)  # a name may hold dollar signs
    return ax


def legend(ax: Axes, title: str | None = None, columns: int = 4) -> None:
    """Under the axes, where it covers nothing."""
    slanted = max((len(text.get_text()) for text in ax.get_xticklabels() if text.get_rotation()), default=0)
    gap = 4.2 + 0.45 * slanted  # in the size of its letters
    place: dict = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": gap, "ncols": columns}
    style: dict = {"frameon": False, "fontsize": "small", "title_fontsize": "small", "columnspacing": 1.0}
    for text in ax.legend(title=title, **place, **style).get_texts():
        text.set_parse_math(False)


def target_name(dist: Distribution, default: str = "y") -> str:
    return dist.target_names[0] if dist.target_names else default


def value_grid(dist: Distribution, size: int, y: ArrayLike | None = None) -> np.ndarray:
    """It spans `y`, and each row's distribution short of a long tail."""
    lowest, low, high, highest = dist.quantile([0.002, 0.05, 0.95, 0.998]).T
    reach = (high - low) / 2 + (high == low) * (highest - lowest)
    ends: list = [np.maximum(lowest, low - reach), np.minimum(highest, high + reach), [] if y is None else np.ravel(y)]
    shown = np.concatenate(ends)
    margin = 0.05 * np.ptp(shown) or 1.0
    return np.linspace(shown.min() - margin, shown.max() + margin, size)
