"""Conformal intervals and regions, for the Keras models and the estimator alike."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ddn_keras.data import streams
from ddn_keras.data.exposure import Given
from ddn_keras.data.inputs import check_some_weight, read_labels
from ddn_keras.data.streams import Data
from ddn_keras.distributions import Distribution, Region
from ddn_keras.distributions.conformal import Calibration
from ddn_keras.io.frames import check_aligned


class Calibrating:
    calibration: Calibration | None

    def predict_distribution(self, X: Data, exposure: Given = None) -> Distribution:
        raise NotImplementedError

    def calibrate(
        self, X: Data, y: Data = None, sample_weight: ArrayLike | None = None, exposure: Given = None
    ) -> Self:
        """Prepares `predict_interval` and `predict_region`, from rows that `fit` has not seen.

        With `sample_weight`, it is the weighted share of rows that they cover.
        """
        if streams.is_stream(X):
            X, y, sample_weight = streams.gather(X)
        check_aligned(X, y=y, sample_weight=sample_weight)
        dist = self.predict_distribution(X, exposure)
        labels = read_labels(len(dist), dist.target_names, dist.num_targets, y, sample_weight)
        check_some_weight(labels.weights)
        self.calibration = Calibration.fit(dist, labels.low, labels.weights)
        return self

    def predict_interval(self, X: Data, coverage: float = 0.9, exposure: Given = None) -> np.ndarray:
        """Intervals that hold a new target with a probability of at least `coverage`: `(n, 2)`, or `(n, d, 2)`."""
        dist = self.predict_distribution(X, exposure)
        return self._checked_calibration().interval(dist, coverage)

    def predict_region(self, X: Data, coverage: float = 0.9, exposure: Given = None) -> Region:
        """Highest-density regions with the same guarantee. With several targets they are joint."""
        dist = self.predict_distribution(X, exposure)
        return self._checked_calibration().region(dist, coverage)

    def _checked_calibration(self) -> Calibration:
        if self.calibration is None:
            raise ValueError(
                "Call `calibrate(X, y)` on held-out rows first. For the model's own, uncalibrated sets, "
                "use `predict_distribution(X).interval(coverage)` or `.hdr(coverage)`."
            )
        return self.calibration
