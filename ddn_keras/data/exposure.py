"""How long, or how much, each row was exposed: years insured, miles driven, people at risk."""

from dataclasses import dataclass
from types import ModuleType
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ddn_keras.data import inputs
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.io import cells, frames

KEY = "\0exposure"  # among the columns' values, where no column's name can be mistaken for it
LEAST = 1e-9  # of the typical exposure: what stands in for none at all

Given: TypeAlias = ArrayLike | str | None  # a number for each row, one for all rows, or the name of a column


@dataclass
class Exposure:
    """`name` is that of the column which held it in training, if it had one."""

    name: str | None
    typical: float

    def encode(self, amounts: Tensor, xp: ModuleType = np) -> Tensor:
        return xp.log(xp.maximum(amounts / np.float64(self.typical), np.float64(LEAST)))


def name_of(given: Given) -> str | None:
    names = [given] if isinstance(given, str) else frames.column_names(given)
    return names[0] if names else None


def read_exposure(X: frames.Table, given: Given, name: str | None, num_rows: int) -> np.ndarray:
    """If none is `given`, the column `name` of `X` holds it."""
    if given is None and name in (frames.column_names(X) or ()):
        given = name
    if given is None:
        raise ValueError("This model was fitted with an exposure, so it needs one: `exposure=1` asks about one unit.")
    if isinstance(given, str):
        frame = frames.to_frame(X)
        if given not in frame:
            raise ValueError(f"`exposure` names the column {given!r}, but the columns are {list(frame.columns)}.")
        given = cells.parse(frame, {given: cells.NUMBER})[given]
    frames.check_aligned(X, exposure=given)
    amounts = inputs.to_matrix("exposure", np.full(num_rows, given) if pd.api.types.is_scalar(given) else given, 1)[
        :, 0
    ]
    inputs.check_rows("exposure", amounts, num_rows)
    inputs.check_finite("exposure", amounts)
    inputs.refuse("exposure", amounts < 0, "is negative")
    return amounts
