"""The scikit-learn estimator."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from ddn_keras.distributions import Distribution, Region
from ddn_keras.models import AdaptiveDDN, inputs
from ddn_keras.models.export import export_model
from ddn_keras.models.summary import check_varies, representative
from ddn_keras.models.target_links import per_target
from ddn_keras.tabular import folds
from ddn_keras.tabular.conformal import Calibration
from ddn_keras.tabular.encoding import Encoding
from ddn_keras.tabular.ensemble import Sample, fit_ensemble, new_ensemble
from ddn_keras.tabular.recipes import choose_recipe, fine_tuning_recipe
from ddn_keras.tabular.targets import infer_support

# For the `expected_failed_checks` of scikit-learn's `check_estimator`.
EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": "Batches and folds are random, so a weight of 2 and a "
    "repeated row agree in distribution only.",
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
        """
        tuning = self.warm_start and hasattr(self, "model_")
        frame = self._frame(X) if tuning else _to_frame(X)
        names = self.model_.target_names if tuning else inputs.column_names(y)
        low, high, weights = _read_targets(y, y_upper, sample_weight, len(frame), names)
        count, used = low.shape[1], weights > 0
        check_varies(representative(low, high)[used], names)
        if tuning:
            supports = self.model_.supports
            inputs.to_matrix("y", low, self.model_.num_targets)
        else:
            settings = (per_target(name, getattr(self, name), count) for name in ("resolution", "bounds"))
            supports = [infer_support(*target) for target in zip(low[used].T, high[used].T, *settings, strict=True)]
        limits = np.where(used[:, None, None], [support.limits for support in supports], [-np.inf, np.inf])
        inputs.check_bounds(low, high, limits, names)

        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        frame, low, high, weights = (
            frame[used],
            low[used],
            high[used],
            (weights[used] / weights[used].mean()).astype("float32"),
        )
        parts = folds.assign_parts(len(frame), None if groups is None else _group_codes(groups, used), rng)
        if tuning:
            encoding, x = self.encoding_, self.encoding_.transform(frame)
            recipe = fine_tuning_recipe(self.quality, len(x), self.model_.members)
        else:
            encoding, x = Encoding.fit(frame, representative(low, high), parts)
            recipe = choose_recipe(self.quality, len(x))
        data = Sample(x, low, high, weights.astype(float))
        if validation_data is None:
            trains_on, held = folds.hold_out(parts, recipe.folds, groups is not None, rng)
            validation = Sample(*(values[held.any(axis=1)] for values in data)), held[held.any(axis=1)]
        else:
            sample = _read_validation(encoding, names, count, *validation_data)
            trains_on, validation = (
                np.ones((len(x), recipe.folds), bool),
                (sample, np.ones((len(sample.x), recipe.folds), bool)),
            )
        model = (
            self.model_.select(range(self.model_.members))
            if tuning
            else new_ensemble(recipe, data, trains_on, supports, rng)
        )
        model, self.history_ = fit_ensemble(model, recipe, (data, trains_on), validation, rng, self.verbose)
        model.target_names = tuple(names) if names else None
        self._adopt(model, encoding, hasattr(self, "feature_names_in_") if tuning else _has_names(X), None)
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
        values, _, _ = _read_targets(y, None, None, len(dist), self.model_.target_names)
        self.calibration_: Calibration | None = Calibration.fit(dist, inputs.to_matrix("y", values, dist.num_targets))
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
        return _to_frame(X, self.encoding_.names, by_name=hasattr(self, "feature_names_in_"))

    def _calibration(self) -> Calibration:
        check_is_fitted(self)
        if self.calibration_ is None:
            raise ValueError(
                "Call `calibrate(X, y)` on held-out rows first. For the model's own, uncalibrated sets, "
                "use `predict_distribution(X).interval(coverage)` or `.hdr(coverage)`."
            )
        return self.calibration_


def _has_names(X: Any) -> bool:
    return hasattr(X, "columns") and not isinstance(X.columns, pd.RangeIndex)


def _to_frame(X: Any, names: list[str] | None = None, by_name: bool = True) -> pd.DataFrame:
    """`X` with text for column names. A table without names is given `names`, in order."""
    if isinstance(X, pd.DataFrame):
        frame = X.rename(columns=str)
        if frame.empty:
            raise ValueError(f"`X` is empty: its shape is {frame.shape}.")
        if frame.columns.has_duplicates:
            raise ValueError(f"`X` has more than one column named {frame.columns[frame.columns.duplicated()][0]!r}.")
    else:
        frame = pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False)).infer_objects()
    if isinstance(X, pd.DataFrame) and _has_names(X) and by_name:
        return frame
    if names is not None and len(names) != frame.shape[1]:
        raise ValueError(
            f"X has {frame.shape[1]} features, but DDNRegressor is expecting {len(names)} features as input."
        )
    return frame.set_axis(names or [f"x{i}" for i in range(frame.shape[1])], axis=1)


def _read_targets(y: Any, y_upper: Any, sample_weight: Any, num_rows: int, names: Any) -> tuple[np.ndarray, ...]:
    """The targets' lower and upper ends, and the weights."""
    if y is None:
        raise ValueError("DDNRegressor requires y to be passed, but the target y is None.")
    shape = getattr(y, "shape", None) or np.asarray(y).shape
    count = shape[1] if len(shape) == 2 else 1
    low = high = inputs.to_matrix("y", y, count, names if count > 1 else None)
    inputs.check_rows("y", low, num_rows)
    if y_upper is None:
        inputs.check_finite("y", low, names)
    elif count > 1:
        raise ValueError("Censoring, through `y_upper`, is supported for one target only.")
    else:
        high = inputs.to_matrix("y_upper", y_upper, 1)
        inputs.check_rows("y_upper", high, num_rows)
        inputs.check_censored(low, high)
    weights = np.ones(num_rows) if sample_weight is None else inputs.read_weights(sample_weight, num_rows)
    if not weights.any():
        raise ValueError("Every sample weight is zero, so there is nothing to learn from.")
    return low, high, weights


def _read_validation(
    encoding: Encoding, names: Any, count: int, X: Any, y: Any, sample_weight: Any = None, y_upper: Any = None
) -> Sample:
    x = encoding.transform(_to_frame(X, encoding.names))
    low, high, weights = _read_targets(y, y_upper, sample_weight, len(x), names)
    return Sample(x, inputs.to_matrix("y", low, count), high, weights)


def _group_codes(groups: Any, used: np.ndarray) -> np.ndarray:
    labels = np.ravel(groups)
    inputs.check_rows("groups", labels, len(used))
    inputs.refuse("groups", pd.isna(labels), "has a missing value")
    return pd.factorize(labels[used])[0]
