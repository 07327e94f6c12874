"""What to train for a table of a given size: plain data, chosen by `quality`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

QUALITIES = ("fast", "standard", "best")
STEPS_PER_CALL = 50  # every count of steps is a multiple of this


@dataclass(frozen=True)
class Kind:
    """One way to set up a member. No setting wins on every table, so each kind is tried on every fold."""

    frequency_scale: float
    learning_rate: float
    input_noise: float = 0.0
    dropout: float = 0.0
    weight_decay: float = 0.01
    beta: float = 0.02
    moving_grid: bool = True
    screened: bool = False  # in a wide table, it sees only the features that trees found useful


@dataclass(frozen=True)
class Recipe:
    kinds: tuple[Kind, ...]
    folds: int
    steps: int
    batch_size: int
    network: dict[str, Any]  # arguments of `AdaptiveDDN`

    def per_member(self, setting: str) -> list[Any]:
        return [getattr(kind, setting) for kind in self.kinds for _ in range(self.folds)]


PRECISE = Kind(0.4, 1.5e-2, screened=True)
DETAILED = Kind(1.3, 1e-2)
CAUTIOUS = Kind(0.15, 3e-3, input_noise=0.15, screened=True)
FIXED = Kind(0.0, 1e-2, moving_grid=False, beta=0.002, weight_decay=0.3, screened=True)


def choose_recipe(quality: str, num_rows: int) -> Recipe:
    if quality not in QUALITIES:
        raise ValueError(f"`quality` must be one of {QUALITIES}. Received: quality={quality!r}.")
    return Recipe((PRECISE, DETAILED, CAUTIOUS, FIXED), 5, 1500, 64, {})


def fine_tuning_recipe(quality: str, num_rows: int, members: int) -> Recipe:
    """The members go on as one kind, gently, each with a fold of its own."""
    recipe = choose_recipe(quality, num_rows)
    return replace(recipe, kinds=(Kind(0.0, 2e-3),), folds=members, steps=recipe.steps // 100 * 50)
