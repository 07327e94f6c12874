"""Pictures of predictions, and of whether to trust them. Each takes and returns Matplotlib axes."""

from ddn_keras.plots.checks import calibration_curve, history, importance, pit_histogram
from ddn_keras.plots.rows import densities, explanation, joint_map
from ddn_keras.plots.trends import dependence, fan, heat_map, over_time

__all__ = [
    "calibration_curve",
    "densities",
    "dependence",
    "explanation",
    "fan",
    "heat_map",
    "history",
    "importance",
    "joint_map",
    "over_time",
    "pit_histogram",
]
