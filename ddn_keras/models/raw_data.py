"""Keras's `fit`, `evaluate` and `predict`, on data in the user's own form and units."""

from collections.abc import Iterator
from contextlib import nullcontext

import keras
import numpy as np
from keras import tree

from ddn_keras.data import streams
from ddn_keras.data.encoding import Encoding
from ddn_keras.data.reader import Features, Reader, join_rows
from ddn_keras.data.streams import Data
from ddn_keras.data.summary import Summary, summarize
from ddn_keras.distributions.conformal import Calibration
from ddn_keras.distributions.observations import Labels
from ddn_keras.distributions.runtime import check_runtime
from ddn_keras.io.frames import column_names
from ddn_keras.models.graph import DensityGraph


class RawDataModel(DensityGraph):
    """Reads, checks and scales data in float64 before Keras sees it."""

    feature_names: tuple[str, ...] | None = None
    target_names: tuple[str, ...] | None = None
    encoding: Encoding | None = None  # of raw columns, in a file that an estimator wrote
    calibration: Calibration | None = None
    keeps_rows = False  # whether a `Summary` for this model needs a sample of whole rows
    _traced_as = ""

    def adapt(self, x: Data, y: Data = None, sample_weight: Data = None, steps: int | None = None) -> None:
        """Learns the scaling of features and targets. The first `fit` calls it, unless you have.

        A dataset that ends is read whole; of an endless one, `steps` batches or 100,000 rows if that is more.
        """
        if streams.is_dataset(x):
            streams.check_dataset(x, self._reader())
        summary = self.summarize(
            streams.survey(x, steps) if streams.is_stream(x) else iter([(x, y, sample_weight)]), True
        )
        summary.labels.check_varies(self.target_names)
        self.adapt_to(summary)

    def summarize(self, batches: Iterator[streams.Batch], learns_names: bool = False) -> Summary:
        def read() -> Iterator[tuple[Features, Labels]]:
            reader = None
            for batch in batches:
                if reader is None and learns_names:
                    self._learn_names(*batch[:2])
                reader = reader or self._reader()
                yield reader.raw_batch(*batch)

        is_ragged = any(None in spec.shape[1:] for spec in self.inputs)
        return summarize(read(), self.feature_scaler is not None, self.keeps_rows and not is_ragged)

    def fit(
        self, x: Data = None, y: Data = None, batch_size: int | None = None, epochs: int = 1, **kwargs: Data
    ) -> keras.callbacks.History:
        """Keras's `fit`, on arrays, DataFrames or datasets in raw units."""
        weights = kwargs.pop("sample_weight", None)
        validation = kwargs.pop("validation_data", None)
        share = kwargs.pop("validation_split", 0.0)
        if share and validation is None:  # split here, so that the held-out rows do not inform the scaling
            (x, y, weights), validation = streams.split_off(share, x, y, weights)
        callbacks = kwargs.pop("callbacks", None) or []
        callbacks = list(getattr(callbacks, "callbacks", None) or tree.flatten(callbacks))
        for callback in callbacks:  # Keras cannot tell which way the NLL improves
            if getattr(callback, "monitor", None) in ("nll", "val_nll") and getattr(callback, "mode", None) == "auto":
                callback.mode = "min"
        x, reader, own_callbacks = self.prepare_fit(x, y, weights, kwargs.get("steps_per_epoch"))
        if streams.is_dataset(x):
            kwargs.setdefault("shuffle", False)  # Keras cannot shuffle one, and warns about its own default
        self.build_optimizer()  # or TensorFlow traces the training step twice
        self.calibration = None  # it was made for other weights
        with streams.reading(reader) as read, streams.reading(self.reader()) as read_validation:
            if validation is not None:
                validation = (
                    read_validation(validation)[0] if streams.is_stream(validation) else read_validation(*validation)
                )
            x, y, weights = read(x, y, weights)
            kwargs |= {"sample_weight": weights, "validation_data": validation, "callbacks": own_callbacks + callbacks}
            return super().fit(x, y, batch_size, epochs, **kwargs)

    def prepare_fit(
        self, x: Data, y: Data, weights: Data, steps: int | None
    ) -> tuple[Data, Reader, list[keras.callbacks.Callback]]:
        """The data to train on, its reader, and the model's own callbacks."""
        if not self.adapted:
            self.adapt(x, y, weights, steps)
        return x, self.reader(), []

    def build_optimizer(self) -> None:
        if not self.optimizer.built:
            with self.distribute_strategy.scope() if keras.backend.backend() == "tensorflow" else nullcontext():
                self.optimizer.build(self.trainable_variables)

    def evaluate(self, x: Data = None, y: Data = None, batch_size: int | None = None, **kwargs: Data) -> Data:
        if kwargs.get("_use_cached_eval_dataset"):  # the call from `fit`, which has read the data
            return super().evaluate(x, y, batch_size, **kwargs)
        with streams.reading(self.reader()) as read:
            x, y, weights = read(x, y, kwargs.pop("sample_weight", None))
            return super().evaluate(x, y, batch_size, sample_weight=weights, **kwargs)

    def train_on_batch(self, x: Data, y: Data = None, sample_weight: Data = None, **kwargs: Data) -> Data:
        return super().train_on_batch(*self.reader().batch(x, y, sample_weight), **kwargs)

    def test_on_batch(self, x: Data, y: Data = None, sample_weight: Data = None, **kwargs: Data) -> Data:
        return super().test_on_batch(*self.reader().batch(x, y, sample_weight), **kwargs)

    def predict(self, x: Data, *args: Data, **kwargs: Data) -> np.ndarray:
        """Keras's raw output: the parameters of each row's distribution. See `predict_distribution`."""
        return super().predict(tree.map_structure(streams.text_as_tensor, self.read_features(x)), *args, **kwargs)

    def reader(self) -> Reader:
        check_runtime()
        if not self.adapted:
            raise ValueError("The model has not been fitted: call `fit` (or `adapt`) first.")
        if self._traced_as != self.architecture():  # `adapt` or new weights found another kind of target
            self._traced_as = self.architecture()
            self.train_function = self.test_function = None
        return self._reader()

    def read_features(self, x: Data) -> Features:
        reader = self.reader()
        if not streams.is_stream(x):
            return reader.features(x)
        if streams.is_dataset(x) and x.cardinality() == -1:
            raise ValueError("The dataset repeats without end, so its predictions would too.")
        parts = [reader.features(batch[0]) for batch in streams.batches(x)]
        if not parts:
            raise ValueError("The dataset is empty.")
        return join_rows(parts)

    def _reader(self) -> Reader:
        statistics = self.feature_scaler.get_statistics() if self.feature_scaler else None
        names = (self.feature_names, self.target_names)
        return Reader(self.input, self.censored, *names, statistics, self.scalings(), self.encoding, self.members)

    def _learn_names(self, x: Data, y: Data = None) -> None:
        features = None if tree.is_nested(self.input) or self.encoding else column_names(x)
        targets = None if self.censored else column_names(y)
        self.feature_names = tuple(features) if features else None
        self.target_names = tuple(targets) if targets else None
