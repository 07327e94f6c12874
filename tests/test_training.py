"""`fit` as Keras users call it."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from ddn_keras import build_ddn, metrics
from ddn_keras.baselines import build_mdn
from ddn_keras.datasets import MNG, load_uci
from tests.conftest import needs_data, needs_tensorflow

pytestmark = pytest.mark.xdist_group("training")
X, Y = MNG().sample(128, 0)


def small(num_features=1, **options):
    return build_ddn(num_features, preset="paper", num_bins=128, filters=(4,), num_scales=3, seed=0, **options)


@pytest.fixture(scope="module")
def fitted():
    model = small(2)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[::-1, 0] * 1000})
    model.fit(frame, pd.Series(Y, name="t"), verbose=0)
    return model, frame


@needs_data
def test_the_paper_model_learns_concrete_through_tf_data():
    table = load_uci("concrete")
    test, validation, train = np.split(np.random.default_rng(0).permutation(1030), [206, 302])

    def dataset(rows):
        return tf.data.Dataset.from_tensor_slices((dict(table.x.iloc[rows]), table.y.iloc[rows]))

    model = build_ddn(8, preset="paper", seed=0)
    stop = keras.callbacks.EarlyStopping("val_nll", patience=3, restore_best_weights=True)
    batches = dataset(train).shuffle(1000, seed=0).repeat().batch(32)
    history = model.fit(
        batches,
        validation_data=dataset(validation).batch(96),
        epochs=6,
        steps_per_epoch=100,
        callbacks=[stop],
        verbose=0,
    )
    assert set(history.history) == {"loss", "nll", "kl", "val_loss", "val_nll", "val_kl"}
    # Ignoring the features scores about -4.2.
    assert metrics.log_likelihood(model.predict_distribution(table.x.iloc[test]), table.y.iloc[test]) > -3.5


def test_every_kind_of_data_gives_the_same_scores(fitted):
    model, frame = fitted

    class Batches(keras.utils.PyDataset):
        num_batches = 4

        def __getitem__(self, i):
            return frame.values[32 * i : 32 * i + 32], Y[32 * i : 32 * i + 32]

    expected = model.evaluate(frame.values, Y[:, None], verbose=0)
    dataset = tf.data.Dataset.from_tensor_slices((frame.values, Y)).batch(32)
    for data in [(frame[["b", "a"]], Y), (dataset,), (Batches(),), (dataset.as_numpy_iterator(),)]:
        assert model.evaluate(*data, verbose=0) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(model.predict(dataset, verbose=0), model(frame.values), atol=1e-4)


def test_a_short_last_batch_counts_for_its_rows_only():
    model = build_ddn(1, members=1, jit_compile=False)
    model.adapt(X, Y)
    logged = model.evaluate(X, Y, batch_size=len(X) - 1, verbose=0, return_dict=True)["nll"]
    assert logged == pytest.approx(-model.predict_distribution(X).log_prob(Y).mean(), abs=1e-4)


def test_weights_have_no_units_and_zero_removes_a_row(fitted):
    model, frame = fitted
    weights = np.arange(128) % 2 * 1000.0
    weighted = model.evaluate(frame, np.where(weights, Y, 1e6), sample_weight=weights, batch_size=64, verbose=0)
    assert weighted == pytest.approx(model.evaluate(frame[1::2], Y[1::2], verbose=0), rel=1e-4)


def test_scaling_comes_from_all_weighted_training_rows_and_is_kept():
    order = np.argsort(Y)
    whole, sorted_stream, split, weighted = (small() for _ in range(4))
    whole.adapt(X[:96], Y[:96])
    order = order[order < 96]
    sorted_stream.adapt(tf.data.Dataset.from_tensor_slices((X[order], Y[order])).batch(8))
    wild = np.where(np.arange(128) < 96, Y, 1e5)
    split.fit(X, wild, validation_split=0.25, epochs=0, verbose=0)
    weighted.adapt(X, wild, sample_weight=np.arange(128) < 96)
    weighted.fit(X, 2 * Y, epochs=0, verbose=0)
    for model in (sorted_stream, split, weighted):
        assert model.scalings() == whole.scalings()
        np.testing.assert_allclose(model.feature_scaler.get_statistics(), [X[:96].mean(0), X[:96].std(0)])


def test_large_offsets_lose_no_precision():
    plain, shifted = small(), small()
    plain.adapt(X, Y)
    shifted.adapt(X + 1.7e9, Y + 1e9)
    expected = plain.predict_distribution(X)
    actual = shifted.predict_distribution(X + 1.7e9)
    np.testing.assert_allclose(actual.quantile(0.3) - 1e9, expected.quantile(0.3), atol=1e-4)
    assert np.ptp(expected.quantile(0.3)) > 1e-3


def test_a_distribution_stays_as_it_was_when_its_model_trains_on():
    y = np.stack([Y, Y + X[:, 0]], axis=1)
    model = build_ddn(1, 2, jit_compile=False)
    model.adapt(X, y)
    dist = model.predict_distribution(X)
    before = dist.log_prob(y)
    model.train_on_batch(X, y)
    np.testing.assert_array_equal(dist.log_prob(y), before)
    assert np.abs(model.predict_distribution(X).log_prob(y) - before).max() > 1e-3


def test_a_cnn_can_be_the_encoder(tmp_path):
    rng = np.random.default_rng(0)
    brightness = rng.uniform(size=256)
    images = brightness[:, None, None, None] * np.ones((256, 6, 6, 1))
    encoder = keras.Sequential([keras.Input((6, 6, 1)), keras.layers.Conv2D(4, 3), keras.layers.Flatten()])
    model = build_ddn(encoder=encoder, seed=0)
    model.fit(
        tf.data.Dataset.from_tensor_slices((images, 50 * brightness + rng.normal(size=256))).batch(32),
        epochs=15,
        verbose=0,
    )
    means = model.predict_distribution(images).mean()
    assert np.corrcoef(means, brightness)[0, 1] > 0.95
    model.save(tmp_path / "cnn.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "cnn.keras").predict_distribution(images).mean(), means
    )


def test_training_is_finite_under_mixed_precision():
    model = small(jit_compile=False, dtype="mixed_float16")
    assert np.isfinite(model.fit(X[:32], Y[:32], verbose=0).history["loss"]).all()
    assert np.isfinite(model.predict_distribution(X).log_prob(Y)).all()


@needs_tensorflow
def test_an_mdn_stays_finite_without_noise():
    model = build_mdn(1, seed=0, learning_rate=0.03)
    model.compile(model.optimizer, steps_per_execution=50)
    history = model.fit(np.tile(X, (200, 1)), np.tile(X, (200, 1)), epochs=3, verbose=0).history
    assert np.isfinite(history["loss"]).all() and history["nll"][-1] < -1


def with_value(values, value):
    values = values.copy()
    values[5] = value
    return values


def batched(*arrays):
    return tf.data.Dataset.from_tensor_slices(arrays).batch(32)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda m: m.fit(np.zeros((128, 3)), Y), r"`x` must have the shape \(rows, 1\)"),
        (lambda m: m.fit(X, np.zeros((128, 2))), r"`y` must have the shape \(rows, 1\)"),
        (lambda m: m.fit(X, Y[:100]), "128 rows, but `y` has 100"),
        (lambda m: m.fit(with_value(X, np.nan), Y), r"`x` has a missing value \(NaN\) in row 5"),
        (lambda m: m.fit(X, with_value(Y, np.inf)), "`y` has an infinite value in row 5"),
        (lambda m: m.fit(batched(X, with_value(Y, np.nan))), "`y` has a missing value"),
        (
            lambda m: m.adapt(X, Y) or m.evaluate(batched(X, with_value(Y, np.nan)), verbose=0),
            "`y` has a missing value",
        ),
        (lambda m: m.fit(X, Y, validation_data=(X, with_value(Y, np.nan))), "`y` has a missing value"),
        (lambda m: m.fit(X[:0], Y[:0]), "empty"),
        (lambda m: m.fit(batched(X[:0], Y[:0])), "empty"),
        (lambda m: m.fit(tf.data.Dataset.from_tensor_slices((X, Y))), "Batch it"),
        (lambda m: m.fit((X, Y) for _ in range(3)), "only once"),
        (lambda m: m.fit(X), "targets are missing"),
        (lambda m: m.fit(X, np.full(128, 3.0)), "constant"),
        (lambda m: m.fit(X, Y, sample_weight=with_value(np.ones(128), -1)), "negative in row 5"),
        (lambda m: m.fit(pd.DataFrame({"town": ["a"] * 128}), Y), "'town'"),
        (lambda m: m.predict_distribution(X), "not been fitted"),
        (lambda m: m.compile(loss="mse"), "built in"),
        (lambda m: build_ddn(1, 3, "paper"), "default preset"),
        (lambda m: build_ddn(1, 33), "at most 32"),
        (lambda m: build_ddn(1, preset="best"), "preset"),
        (lambda m: build_ddn(1, preset="paper", num_bins=1000), "num_bins"),
        (lambda m: build_ddn(1, num_bins=2**30), "at most 4,096"),
        (lambda m: build_ddn(1, bounds=(-2, None)).fit(X, with_value(np.abs(Y), -3)), "outside the bounds .* in row 5"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(action, message):
    with pytest.raises(ValueError, match=message):
        action(small())
