"""What to train for a table of a given size: plain data, chosen by `quality`."""

from dataclasses import dataclass, replace

import numpy as np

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
    screened_from: float = np.inf  # among this many features or more, it sees only those that trees found useful


@dataclass(frozen=True)
class Recipe:
    kinds: tuple[Kind, ...]
    folds: int
    steps: int
    batch_size: int
    network: dict[str, object]  # arguments of `AdaptiveDDN`

    def per_member(self, setting: str, folds: int) -> list[float]:
        return [getattr(kind, setting) for kind in self.kinds for _ in range(folds)]

    def for_fine_tuning(self, members: int) -> "Recipe":
        """The members go on as one kind, gently, for half the steps, each with a fold of its own."""
        steps = self.steps // (2 * STEPS_PER_CALL) * STEPS_PER_CALL
        return replace(self, kinds=(Kind(0.0, 2e-3),), folds=members, steps=steps)


LARGE_TABLE = 7_000  # rows
WIDE = 20  # features
VERY_WIDE = 100
PERIODIC_FEATURES = 32  # in a very wide table, only the features that trees rank highest get periodic embeddings

# For small tables. At a beta of 0.02 the bins' shape hardly varies by row, so two kinds have far less.
PRECISE = Kind(0.4, 1.5e-2, screened_from=WIDE)
DETAILED = Kind(1.3, 1e-2)
CAUTIOUS = Kind(0.15, 3e-3, input_noise=0.15, beta=0.002, screened_from=2)
FIXED = Kind(0.0, 1e-2, weight_decay=0.3, beta=0.0003, moving_grid=False, screened_from=2)
JITTERED = Kind(0.7, 1e-2, input_noise=0.04, screened_from=WIDE)
# For large ones, whose networks are larger and need dropout.
SHARP = Kind(4.0, 5e-3, dropout=0.1)
SMOOTH = Kind(0.3, 8e-3, dropout=0.03, weight_decay=0.1, screened_from=WIDE)
SMOOTH_FIXED = Kind(0.3, 8e-3, dropout=0.05, weight_decay=0.1, beta=0.002, moving_grid=False, screened_from=WIDE)
SHARP_FIXED = Kind(3.0, 5e-3, dropout=0.15, beta=0.002, moving_grid=False)
FINEST = Kind(40.0, 5e-3, dropout=0.1)  # for numbers whose exact values tell batches of rows apart

LARGE_NETWORK = {"hidden_units": 128, "depth": 3}
SMALL_RECIPES = {
    "fast": Recipe((PRECISE, FIXED), 3, 800, 64, {}),
    "standard": Recipe((PRECISE, DETAILED, CAUTIOUS, FIXED), 5, 1500, 64, {}),
    "best": Recipe((PRECISE, DETAILED, CAUTIOUS, FIXED, JITTERED), 10, 3000, 64, {"depth": 3}),
}
LARGE_RECIPES = {
    "fast": Recipe((SMOOTH, SMOOTH_FIXED), 1, 2000, 256, LARGE_NETWORK),
    "standard": Recipe((SHARP, SMOOTH, SMOOTH_FIXED), 3, 4000, 256, LARGE_NETWORK),
    "best": Recipe((SHARP, SMOOTH, SMOOTH_FIXED, SHARP_FIXED, FINEST), 5, 8000, 256, LARGE_NETWORK),
}


def choose_recipe(quality: str, num_rows: int) -> Recipe:
    """Past the size that a recipe was made for, its steps grow as the square root of the rows."""
    if quality not in SMALL_RECIPES:
        raise ValueError(f"`quality` must be one of {list(SMALL_RECIPES)}. Received: quality={quality!r}.")
    recipes, made_for = (SMALL_RECIPES, 1_000) if num_rows < LARGE_TABLE else (LARGE_RECIPES, 50_000)
    steps = recipes[quality].steps * np.sqrt(max(num_rows / made_for, 1))
    return replace(recipes[quality], steps=round(steps / STEPS_PER_CALL) * STEPS_PER_CALL)
