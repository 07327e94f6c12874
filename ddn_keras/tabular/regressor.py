"""The scikit-learn estimator."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ddn_keras.data import inputs
from ddn_keras.data.arguments import Names, check_some_weight, has_names, read_labels, to_frame
from ddn_keras.data.encoding import Encoding
from ddn_keras.data.summary import check_varies, representative
from ddn_keras.data.targets import infer_supports
from ddn_keras.distributions import Distribution, Region
from ddn_keras.distributions.conformal import Calibration
from ddn_keras.ensemble import folds
from ddn_keras.ensemble.fitting import fit_ensemble, new_ensemble
from ddn_keras.ensemble.recipes import choose_recipe
from ddn_keras.ensemble.samples import Sample, divide, read_sample
from ddn_keras.io.spill import Spill
from ddn_keras.models import AdaptiveDDN
from ddn_keras.models.export import export_model

# For the `expected_failed_checks` of scikit-learn's `check_estimator`.
EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": "Batches and folds are random, so a weight of 2 and a "
    "repeated row agree in distribution only."
}


class DDNRegressor(RegressorMixin, BaseEstimator):
    """Predicts the whole distribution of one or several targets from a table, with nothing to tune.

    Args:
        quality: `"fast"`, `"standard"` or `"best"`: how many networks to train, and for how long.
        bounds: `(low, high)` outside which the target cannot be, with `None` for an open end. By default
            an edge is inferred only where values pile up on it, and at zero for counts.
        resolution: the step between the target's possible values. `"auto"` recognises integers and a
            few evenly spaced levels; `None` makes the target continuous.
        random_state: makes `fit` repeatable.
        warm_start: `fit` fine-tunes the fitted model, keeping its encoding and scaling.
        verbose: whether `fit` shows a progress bar.

    With several targets, `bounds` and `resolution` may be lists with an entry for each.

    Attributes:
        model_: the Keras model, an `AdaptiveDDN`, which takes `transform_features(X)`.
        encoding_: how each column is read.
        history_: each kind of member's held-out NLL, in scaled units, as training went on.
    """

    def __init__(
        self,
        quality: str = "standard",
        bounds: Any = None,
        resolution: Any = "auto",
        random_state: Any = None,
        warm_start: bool = False,
        verbose: bool = True,
    ) -> None:
        self.quality = quality
        self.bounds = bounds
        self.resolution = resolution
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        y_upper: Any = None,
        validation_data: Any = None,
        more_rows: Iterable[Mapping[str, Any]] = (),
        backup_dir: str | Path | None = None,
    ) -> "DDNRegressor":
        """Trains, validates and stops by itself.

        Args:
            X: a DataFrame of numbers, text, categories, booleans and dates, or an array of numbers.
            y: `(rows,)`, or `(rows, targets)`.
            sample_weight: how much each row counts. Only the ratios matter.
            groups: a label for each row. Rows of one group are never split between training and validation.
            y_upper: for censored data. The target is then between `y` and `y_upper`; either may be infinite.
            validation_data: `(X, y)`, `(X, y, sample_weight)` or `(X, y, sample_weight, y_upper)` to
                validate on, in place of rows held out at random.
            more_rows: for data larger than memory, the rest of it in blocks: dicts of `X` and `y`, and of
                `sample_weight`, `groups` and `y_upper` if those are given. `X` is then a random sample of the
                whole, as the encoding and the validation rows come from it alone.
            backup_dir: a folder in which progress is kept, so that the same call resumes a fit that was killed.
        """
        old = self.model_ if self.warm_start and hasattr(self, "model_") else None
        names: Names
        if old:
            frame, names, named = self._frame(X), old.target_names, hasattr(self, "feature_names_in_")
        else:
            frame, names, named = to_frame(X), inputs.column_names(y), has_names(X)
        given = read_labels(len(frame), names, old.num_targets if old else None, y, sample_weight, y_upper, groups)
        check_some_weight(given.weights)
        frame, labels = frame[given.weights > 0], given.weighted()
        values = representative(labels.low, labels.high)
        check_varies(values, names)
        supports = old.supports if old else infer_supports(labels.low, labels.high, self.resolution, self.bounds)
        given.check_bounds([support.limits for support in supports], names)

        seed = 0 if backup_dir and self.random_state is None else self.random_state  # to resume, it must repeat
        rng = np.random.default_rng(check_random_state(seed).randint(2**31))
        parts = folds.Parts(len(frame), labels.groups, rng)
        if old:
            encoding, x = self.encoding_, self.encoding_.transform(frame)
        else:
            encoding, x = Encoding.fit(frame, values, parts.of_rows)
        encode = partial(read_sample, encoding, names, supports)
        own_validation = None if validation_data is None else encode(*validation_data)[0]
        blocks = (encode(**block) for block in more_rows)
        spill = Spill(((*sample, parts.of_groups(groups, len(sample.x))) for sample, groups in blocks), rng)

        recipe = choose_recipe(self.quality, len(x) + len(spill))
        recipe = recipe.for_fine_tuning(old.members) if old else recipe
        data = Sample(x, labels.low, labels.high, labels.weights)
        windows, training, validation = divide(data, spill, own_validation, parts, recipe.folds, rng)
        model = old.select(range(old.members)) if old else new_ensemble(recipe, training, supports, rng)
        model, self.history_ = fit_ensemble(model, recipe, windows, validation, rng, self.verbose, backup_dir)
        model.target_names = tuple(names) if names else None
        self._adopt(model, encoding, named, None)
        return self

    def transform_features(self, X: Any) -> np.ndarray:
        """The numbers that `model_` takes."""
        check_is_fitted(self)
        return self.encoding_.transform(self._frame(X))

    def predict_distribution(self, X: Any) -> Distribution:
        """The distribution of the target(s) for each row. Columns are found by name, and others ignored."""
        features = inputs.Scaled(self.transform_features(X))
        return self.model_.predict_distribution(features)

    def predict(self, X: Any) -> np.ndarray:
        """The mean of each row's distribution."""
        return self.predict_distribution(X).mean()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean log-likelihood. Higher is better."""
        log_prob = self.predict_distribution(X).log_prob(y)
        weights = np.ones(len(log_prob)) if sample_weight is None else inputs.read_weights(sample_weight, len(log_prob))
        return float(np.average(log_prob[weights > 0], weights=weights[weights > 0]))

    def calibrate(self, X: Any, y: Any) -> "DDNRegressor":
        """Prepares `predict_interval` and `predict_region`, from rows that `fit` has not seen."""
        dist = self.predict_distribution(X)
        values = read_labels(len(dist), self.model_.target_names, dist.num_targets, y).low
        self.calibration_: Calibration | None = Calibration.fit(dist, values)
        return self

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Intervals that hold a new target with a probability of at least `coverage`: `(n, 2)`, or `(n, d, 2)`."""
        return self._calibration().interval(self.predict_distribution(X), coverage)

    def predict_region(self, X: Any, coverage: float = 0.9) -> Region:
        """Highest-density regions with the same guarantee. With several targets they are joint."""
        return self._calibration().region(self.predict_distribution(X), coverage)

    def save(self, path: str | Path) -> None:
        """Saves everything to one `.keras` file, which `ddn_keras.load` opens."""
        check_is_fitted(self)
        parameters = self.get_params() | {"random_state": self.random_state if np.isscalar(self.random_state) else None}
        state = {
            "parameters": parameters,
            "columns": self.encoding_.to_json(),
            "named": hasattr(self, "feature_names_in_"),
            "calibration": self.calibration_ and asdict(self.calibration_),
            "history": self.history_.to_dict("split"),
        }
        self.model_.attachment = json.dumps(state, default=lambda value: value.tolist())
        try:
            self.model_.save(path)
        finally:
            self.model_.attachment = None  # saved alone, it is a Keras model

    @classmethod
    def from_model(cls, model: AdaptiveDDN) -> "DDNRegressor":
        """The estimator that `save` attached to `model`."""
        state, model.attachment = json.loads(model.attachment or ""), None
        estimator = cls(**state["parameters"])
        calibration = state["calibration"] and Calibration(**state["calibration"])
        estimator._adopt(model, Encoding.from_json(state["columns"]), state["named"], calibration)
        estimator.history_ = pd.DataFrame(**state["history"]).rename_axis(index="step", columns="kind")
        return estimator

    def export(self, folder: str | Path) -> None:
        """Writes one SavedModel whose signatures take the raw columns by name."""
        check_is_fitted(self)
        export_model(self.model_, folder, *self.encoding_.for_export())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags.input_tags, allow_nan=True)
        tags.target_tags.multi_output = True
        tags.regressor_tags.poor_score = True  # scikit-learn's check takes `score` to be R squared
        return tags

    def _adopt(self, model: AdaptiveDDN, encoding: Encoding, named: bool, calibration: Calibration | None) -> None:
        self.model_, self.encoding_, self.calibration_ = model, encoding, calibration
        self.n_features_in_ = len(encoding.columns)
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(encoding.names, object)

    def _frame(self, X: Any) -> pd.DataFrame:
        return to_frame(X, self.encoding_.names, by_name=hasattr(self, "feature_names_in_"))

    def _calibration(self) -> Calibration:
        check_is_fitted(self)
        if self.calibration_ is None:
            raise ValueError(
                "Call `calibrate(X, y)` on held-out rows first. For the model's own, uncalibrated sets, "
                "use `predict_distribution(X).interval(coverage)` or `.hdr(coverage)`."
            )
        return self.calibration_
