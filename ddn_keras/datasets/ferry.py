"""A simulated journey whose mean is a time that it never takes."""

import numpy as np
import pandas as pd

WAIT = 30  # minutes between ferries
CROSSING = 20


def ferry_journeys(
    n: int, seed: int | None = None, minutes_to_spare: float | None = None, weather: str | None = None
) -> tuple[pd.DataFrame, pd.Series]:
    """Leave home some minutes before a ferry does, drive to it, and take the first one that you can."""
    rng = np.random.default_rng(seed)
    spare = rng.uniform(8, 30, n) if minutes_to_spare is None else np.full(n, minutes_to_spare)
    skies = rng.choice(["dry", "rain"], n) if weather is None else np.full(n, weather)
    drive = rng.lognormal(np.log(np.where(skies == "rain", 21, 16)), 0.3)
    missed = np.maximum(np.ceil((drive - spare) / WAIT), 0)
    minutes = spare + WAIT * missed + CROSSING + rng.normal(0, 1.5, n)
    return pd.DataFrame({"minutes_to_spare": spare, "weather": skies}), pd.Series(minutes, name="journey_minutes")
