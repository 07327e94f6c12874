"""The scikit-learn estimator."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ddn_keras import metrics
from ddn_keras.data.encoding import Encoding, Monotone
from ddn_keras.data.exposure import Given
from ddn_keras.data.inputs import read_labels
from ddn_keras.distributions import Distribution, recognition
from ddn_keras.distributions.conformal import Calibration
from ddn_keras.ensemble.fitting import fit_model
from ddn_keras.ensemble.training import Session
from ddn_keras.ensemble.training_set import Block, Declared, Earlier, TrainingSet
from ddn_keras.io.frames import Table, as_pandas, check_aligned
from ddn_keras.models import AdaptiveDDN
from ddn_keras.models.calibrating import Calibrating
from ddn_keras.saving.export import export
from ddn_keras.saving.schema import Attachment
from ddn_keras.tabular import explaining

# For the `expected_failed_checks` of scikit-learn's `check_estimator`.
EXPECTED_FAILED_CHECKS = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "Batches and folds are random, so a weight of 2 and a repeated row agree in distribution only.",
)


class DDNRegressor(Calibrating, RegressorMixin, BaseEstimator):
    """Predicts the whole distribution of one or several targets from a table, with nothing to tune.

    Args:
        quality: `"fast"`, `"standard"` or `"best"`: how many teachers to train, and how long the student learns.
        bounds: `(low, high)` outside which the target cannot be, with `None` for an open end. By default a
            target that was never negative stays so, a share stays under 1, and values that pile up mark an edge.
        resolution: the step between the target's possible values. `"auto"` recognises integers and a
            few evenly spaced levels; `None` makes the target continuous.
        random_state: makes `fit` repeatable.
        warm_start: `fit` fine-tunes the fitted model, keeping its encoding and scaling.
        verbose: whether `fit` shows a progress bar.
        monotone: columns, by name or position, with which every quantile must rise (1) or fall (-1).

    With several targets, `bounds` and `resolution` may be lists with an entry for each.

    Attributes:
        model_: the Keras model, an `AdaptiveDDN`, which takes `transform_features(X)`.
        encoding_: how each column is read.
        history_: each kind of teacher network's held-out NLL, in scaled units, as training went on.

    Example:
        >>> x = np.random.default_rng(0).random((200, 1))
        >>> visits = np.random.default_rng(1).poisson(1 + 5 * x[:, 0])
        >>> reg = DDNRegressor("fast", random_state=0, verbose=False).fit(x, visits)
        >>> reg.predict_distribution(x[:3]).quantile([0.05, 0.5, 0.95]).shape
        (3, 3)
    """

    # With scikit-learn's metadata routing on, a search then passes these on with no further call.
    __metadata_request__fit = {"y_upper": True, "exposure": True}
    __metadata_request__score = {"y_upper": True, "exposure": True}

    def __init__(
        self,
        quality: str = "standard",
        bounds: recognition.Bounds = None,
        resolution: recognition.Resolution = "auto",
        random_state: int | np.random.RandomState | None = None,
        warm_start: bool = False,
        verbose: bool = True,
        monotone: Monotone = None,
    ) -> None:
        self.quality = quality
        self.bounds = bounds
        self.resolution = resolution
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.monotone = monotone

    def fit(
        self,
        X: Table,
        y: Table,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        y_upper: ArrayLike | None = None,
        validation_data: tuple | None = None,
        more_rows: Iterable[Mapping[str, Table]] = (),
        backup_dir: str | Path | None = None,
        time: str | int | bool | None = None,
        exposure: Given = None,
    ) -> Self:
        """Trains, validates and stops by itself.

        Args:
            X: a pandas, polars or Arrow table of numbers, text, categories, booleans and dates; or an array.
            y: `(rows,)`, or `(rows, targets)`.
            sample_weight: how much each row counts. Only the ratios matter.
            groups: a label for each row. Rows of one group are never split between training and validation.
            y_upper: for censored data. The target is then between `y` and `y_upper`; either may be infinite.
            validation_data: `(X, y)`, `(X, y, sample_weight)` or `(X, y, sample_weight, y_upper)`. Networks that
                have not seen these rows choose the settings, and the ones that are kept train on them too.
            more_rows: for data larger than memory, the rest of it in blocks: dicts of `X` and `y`, and of
                `sample_weight`, `groups`, `y_upper` and `exposure` if those are given. `X` is then a random sample of
                the whole, as the encoding and the validation rows come from it alone.
            backup_dir: a folder in which progress is kept, so that the same call resumes a fit that was killed.
            time: the name or position of the column that orders the rows; by default the first column of dates,
                and with `False` none. The fit tests itself on the latest rows, and widens its answers past them.
            exposure: how long or how much each row was exposed, or the name of the column of `X` that says. The
                target is then a count or an amount that accumulates over it, and its mean is proportional to it.
        """
        old = self.model_ if self.warm_start and hasattr(self, "model_") else None
        earlier = old and Earlier(self.encoding_, old.supports, old.target_names)
        seed = 0 if backup_dir and self.random_state is None else self.random_state  # to resume, it must repeat
        rng = np.random.default_rng(check_random_state(seed).randint(2**31))

        block = Block(X, y, sample_weight, y_upper, groups, exposure)
        data = TrainingSet(block, Declared(self.resolution, self.bounds, time, self.monotone), earlier, rng)
        if validation_data is not None:
            data.validate_on(Block(*validation_data))
        data.add(more_rows, rng)
        model, history = fit_model(data, self.quality, old, Session(rng, self.verbose, backup_dir))
        self._adopt(model, data.encoding, history, data.is_censored)
        return self

    def transform_features(self, X: Table, exposure: Given = None) -> np.ndarray:
        """The numbers that `model_` takes."""
        check_is_fitted(self)
        return self.encoding_.features(self.encoding_.read(X, exposure))

    def predict_distribution(self, X: Table, exposure: Given = None) -> Distribution:
        """The distribution of the target(s) for each row. Columns are found by name, and others ignored."""
        check_is_fitted(self)
        return self.model_.predict_encoded(self.encoding_, self.encoding_.read(X, exposure))

    def predict(self, X: Table, exposure: Given = None) -> np.ndarray:
        """The mean of each row's distribution."""
        return self.predict_distribution(X, exposure).mean()

    def unfamiliar(self, X: Table, exposure: Given = None) -> pd.DataFrame | np.ndarray:
        """Booleans shaped like `X`: the cells unlike any in training, for which the answers are wider.

        They are missing where training had no missing value, a new level, or far outside the training range.
        The `exposure` plays no part.
        """
        check_is_fitted(self)
        flags = self.encoding_.unfamiliar(self.encoding_.read_columns(X))
        table = as_pandas(X)
        if not isinstance(table, pd.DataFrame):
            return flags
        if self.encoding_.by_name and not isinstance(table.columns, pd.RangeIndex):
            flags = pd.DataFrame(flags, columns=self.encoding_.names).reindex(columns=map(str, table), fill_value=False)
        return pd.DataFrame(np.asarray(flags), table.index, table.columns)

    def explain(
        self, X: Table, of: str | float = "mean", exposure: Given = None, background: Table | None = None
    ) -> pd.DataFrame:
        """Each column's share of each row's answer. With `base`, a typical row's answer, they add up to it exactly.

        Args:
            X: the rows to explain.
            of: `"mean"`, `"std"`, or the level of a quantile, such as 0.9.
            exposure: as for `predict`. It is held at each row's own, so it shows in `base`.
            background: rows to compare with, in place of the typical values of the training columns.

        With several targets, the columns of the result have two levels: the target, then the feature.
        """
        check_is_fitted(self)
        encoding = self.encoding_
        others = None if background is None else encoding.read_columns(background)
        shares = explaining.explain(self.model_, encoding, encoding.read(X, exposure), of, others)
        table = as_pandas(X)
        return shares.set_axis(table.index) if isinstance(table, pd.DataFrame) else shares

    def score(
        self,
        X: Table,
        y: Table,
        sample_weight: ArrayLike | None = None,
        y_upper: ArrayLike | None = None,
        exposure: Given = None,
    ) -> float:
        """The mean log-likelihood. Higher is better. A censored row scores the probability of its interval."""
        dist = self.predict_distribution(X, exposure)
        if self.censored_ and y_upper is None:
            raise ValueError(
                "This model was fitted to censored targets, so `score` needs `y_upper`: pass `y` if none of these is "
                "censored. For a search to pass it on, call `sklearn.set_config(enable_metadata_routing=True)`."
            )
        check_aligned(X, y=y, sample_weight=sample_weight, y_upper=y_upper)
        labels = read_labels(len(dist), dist.target_names, dist.num_targets, y, sample_weight, y_upper)
        return metrics.log_likelihood(dist, labels.low, labels.weights, None if y_upper is None else labels.high)

    @property
    def calibration(self) -> Calibration | None:
        check_is_fitted(self)
        return self.model_.calibration

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        self.model_.calibration = calibration

    def save(self, path: str | Path) -> None:
        """Saves everything to one `.keras` file, which `ddn_keras.load` opens."""
        check_is_fitted(self)
        parameters = self.get_params() | {"random_state": self.random_state if np.isscalar(self.random_state) else None}
        parameters["monotone"] = self.monotone and list(self.monotone.items())  # JSON has only text for keys
        attachment = Attachment(parameters, self.encoding_.to_json(), self.history_.to_dict("split"), self.censored_)
        self.model_.attachment = attachment.to_text()
        try:
            self.model_.save(path)
        finally:
            self.model_.attachment = None  # saved alone, it is a Keras model

    @classmethod
    def from_model(cls, model: AdaptiveDDN) -> Self:
        """The estimator that `save` attached to `model`."""
        attachment = Attachment(**json.loads(model.attachment or ""))
        model.attachment = model.encoding = None
        history = pd.DataFrame(**attachment.history).rename_axis(index="step", columns="kind")
        monotone = attachment.parameters.get("monotone")
        estimator = cls(**attachment.parameters).set_params(monotone=monotone and dict(monotone))
        estimator._adopt(model, Encoding.from_json(attachment.encoding), history, attachment.censored)
        return estimator

    def export(self, folder: str | Path, format: str | None = None) -> None:
        """Writes the model for serving, with the raw columns as its inputs.

        `format` is `"saved_model"` or `"onnx"`. By default it is the second if the name ends in `.onnx`.
        """
        check_is_fitted(self)
        export(self.model_, folder, self.encoding_, format)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags.input_tags, allow_nan=True, sparse=True)
        tags.target_tags.multi_output = True
        tags.regressor_tags.poor_score = True  # scikit-learn's check takes `score` to be R squared
        return tags

    def _adopt(self, model: AdaptiveDDN, encoding: Encoding, history: pd.DataFrame, censored: bool) -> None:
        self.model_ = model
        self.encoding_ = encoding
        self.history_ = history
        self.censored_ = censored
        self.n_features_in_ = len(encoding.columns)
        self.__dict__.pop("feature_names_in_", None)
        if encoding.by_name:
            self.feature_names_in_ = np.array(encoding.names, object)
