"""What to train for a table of a given size: plain data, chosen by `quality`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

STEPS_PER_CALL = 50  # every count of steps is a multiple of this


@dataclass(frozen=True)
class Kind:
    """One way to set up a member. No setting wins on every table, so each kind is tried on every fold."""

    name: str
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
    """How to train the members of one model."""

    kinds: tuple[Kind, ...]
    folds: int
    steps: int
    batch_size: int
    network: dict[str, object]  # arguments of `AdaptiveDDN`

    def per_member(self, setting: str, folds: int) -> list[float]:
        return [getattr(kind, setting) for kind in self.kinds for _ in range(folds)]

    def lengthened(self, factor: float) -> "Recipe":
        return replace(self, steps=max(round(self.steps * factor / STEPS_PER_CALL), 1) * STEPS_PER_CALL)

    def with_less_decay(self, factor: float) -> "Recipe":
        return replace(self, kinds=tuple(replace(kind, weight_decay=factor * kind.weight_decay) for kind in self.kinds))

    def for_fine_tuning(self, members: int) -> "Recipe":
        """The members go on as one kind, gently, for half the steps, each with a fold of its own."""
        return replace(self, kinds=(FINE_TUNING,), folds=members).lengthened(0.5)


class Plan(NamedTuple):
    """`learners` names the teachers that are not networks: see `ddn_keras.ensemble.learners`."""

    teachers: Recipe
    learners: tuple[str, ...]
    student: Recipe
    growth: float = 1.0  # by how much the steps have grown for the size of the table

    def for_noise(self, noise: float) -> "Plan":
        """The less `noise` is left, as a share of the target's spread, the finer the function there is to learn."""
        effort = float(np.clip(USUAL_NOISE / (noise + 1e-9), *EFFORT_RANGE))
        effort = max(effort / self.growth, min(effort, 1))
        teachers = self.teachers.lengthened(effort**0.5).with_less_decay(min(noise / (0.7 * USUAL_NOISE), 1) ** 6)
        return self._replace(teachers=teachers, student=self.student.lengthened(effort))


USUAL_NOISE = 0.5
EFFORT_RANGE = (0.7, 3.5)
LARGE_TABLE = 7_000  # rows
WIDE = 20  # features
VERY_WIDE = 100
PERIODIC_FEATURES = 32  # in a very wide table, only the features that trees rank highest get periodic embeddings
JOINT_WIDTH = 96  # of a student for several targets, which runs once for each target of each draw

# For small tables. At a beta of 0.02 the bins' shape hardly varies by row, so two kinds have far less.
PRECISE = Kind("flexible", 0.4, 2e-2, weight_decay=0.4, screened_from=WIDE)
DETAILED = Kind("detailed", 1.3, 1e-2)
CAUTIOUS = Kind("cautious", 0.15, 3e-3, input_noise=0.15, beta=0.002, screened_from=2)
FIXED = Kind("fixed bins", 0.0, 1e-2, weight_decay=0.3, beta=0.0003, moving_grid=False, screened_from=2)
JITTERED = Kind("noisy inputs", 0.7, 1e-2, input_noise=0.04, screened_from=WIDE)
# For large ones, whose networks are larger and need dropout.
SHARP = Kind("detailed", 4.0, 5e-3, dropout=0.1)
SMOOTH = Kind("smooth", 0.3, 8e-3, dropout=0.03, weight_decay=0.1, screened_from=WIDE)
SMOOTH_FIXED = replace(SMOOTH, name="smooth, fixed bins", dropout=0.05, beta=0.002, moving_grid=False)
SHARP_FIXED = Kind("detailed, fixed bins", 3.0, 5e-3, dropout=0.15, beta=0.002, moving_grid=False)
FINEST = Kind("finest detail", 40.0, 5e-3, dropout=0.1)  # for numbers whose exact values tell batches of rows apart

FINE_TUNING = Kind("fine-tuned", 0.0, 2e-3)
STUDENT = Kind("student", 1.4, 1.2e-2, beta=0.0003)

LEARNERS = ("process", "forest")
LARGE_NETWORK: dict[str, object] = {"hidden_units": 128, "depth": 3}
SMALL_PLANS = {
    "fast": Plan(Recipe((PRECISE, FIXED), 3, 600, 64, {}), (), Recipe((STUDENT,), 1, 600, 128, {"depth": 3})),
    "standard": Plan(
        Recipe((PRECISE, DETAILED, FIXED), 4, 1100, 64, {}),
        LEARNERS,
        Recipe((STUDENT,), 1, 1200, 128, LARGE_NETWORK),
    ),
    "best": Plan(
        Recipe((PRECISE, DETAILED, CAUTIOUS, FIXED, JITTERED), 10, 2500, 64, {"depth": 3}),
        LEARNERS,
        Recipe((STUDENT,), 1, 6000, 256, LARGE_NETWORK),
    ),
}
LARGE_PLANS = {
    "fast": Plan(
        Recipe((SMOOTH, SMOOTH_FIXED), 1, 1500, 256, LARGE_NETWORK), (), Recipe((STUDENT,), 1, 1500, 256, LARGE_NETWORK)
    ),
    "standard": Plan(
        Recipe((SHARP, SMOOTH, SMOOTH_FIXED), 2, 4000, 256, LARGE_NETWORK),
        LEARNERS,
        Recipe((STUDENT,), 1, 8000, 256, LARGE_NETWORK),
    ),
    "best": Plan(
        Recipe((SHARP, SMOOTH, SMOOTH_FIXED, SHARP_FIXED, FINEST), 4, 8000, 256, LARGE_NETWORK),
        LEARNERS,
        Recipe((STUDENT,), 1, 24000, 256, {"hidden_units": 256, "depth": 3}),
    ),
}


def choose_plan(quality: str, num_rows: int, num_targets: int) -> Plan:
    """Past the size that a plan was made for, its steps grow as the square root of the rows, and its decay falls."""
    if quality not in SMALL_PLANS:
        raise ValueError(f"`quality` must be one of {list(SMALL_PLANS)}. Received: quality={quality!r}.")
    plans, made_for = (SMALL_PLANS, 1_000) if num_rows < LARGE_TABLE else (LARGE_PLANS, 50_000)
    teachers, learners, student, _ = plans[quality]
    growth = np.sqrt(max(num_rows / made_for, 1))
    teachers = teachers.with_less_decay(1 / growth**2)
    if num_targets > 1:
        learners = learners[-1:]  # which has no vote, but measures the first target's noise
        student = replace(student, network={"hidden_units": JOINT_WIDTH, "depth": 2})
        growth *= min(np.sqrt(4 / num_targets), 1)  # the targets share a head, so each step teaches it more
    return Plan(teachers.lengthened(growth), learners, student.lengthened(growth), np.sqrt(max(num_rows / 1_000, 1)))
