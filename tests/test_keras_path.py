"""What a Keras user expects of the default model and of its head."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from ddn_keras import build_ddn, load
from ddn_keras.layers import DensityHead
from tests.conftest import needs_tensorflow, plain_table, run_python, share_inside

pytestmark = pytest.mark.xdist_group("keras")
SMALL = {"members": 1, "hidden_units": 16, "depth": 1, "num_bins": 16, "filters": (), "num_scales": 1}


def table(n, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    return x, 100 + 10 * x.a.to_numpy() + rng.normal(size=n)


X, Y = table(256, 0)
X_NEW, Y_NEW = table(1000, 1)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Trained far too long for its rows, with a wild cell among them."""
    x = X.copy()
    x.iloc[0, 0] = 1e6
    model = build_ddn(2, seed=0)
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 8e-3),
        keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=0, min_delta=100),
    ]
    dataset = tf.data.Dataset.from_tensor_slices((dict(x), Y)).shuffle(256, seed=0).batch(32).repeat(10)
    model.fit(dataset, epochs=12, callbacks=callbacks, shuffle=False, verbose=0)
    return model


def test_a_long_fit_stays_honest(fitted):
    dist = fitted.predict_distribution(X_NEW)
    assert 0.85 < share_inside(dist.interval(0.9), Y_NEW) < 0.97
    assert -dist.log_prob(Y_NEW).mean() < 1.75  # the truth: 1.42


def test_callbacks_set_the_rate_and_metrics_score_the_mean(fitted):
    assert float(fitted.optimizer.learning_rate) == pytest.approx(4e-3)
    fitted.compile(fitted.optimizer, metrics=["mae"], jit_compile=False)
    errors = np.abs(fitted.predict_distribution(X).mean() - Y)
    assert fitted.evaluate(X, Y, verbose=0, return_dict=True)["mae"] == pytest.approx(errors.mean(), rel=1e-3)


def test_names_and_calibration_travel_with_the_weights(fitted, tmp_path):
    intervals = fitted.calibrate(X_NEW[:500], Y_NEW[:500]).predict_interval(X_NEW[500:], 0.8)
    assert share_inside(intervals, Y_NEW[500:]) == pytest.approx(0.8, abs=0.05)
    fitted.save_weights(tmp_path / "model.weights.h5")
    fitted.save(tmp_path / "model.keras")
    fresh = build_ddn(2)
    fresh.load_weights(tmp_path / "model.weights.h5")
    for model in (fresh, keras.saving.load_model(tmp_path / "model.keras")):
        np.testing.assert_allclose(model.predict_interval(X_NEW[500:][["b", "a"]], 0.8), intervals, atol=1e-4)


def test_a_clone_has_the_same_shape(fitted):
    clone = keras.models.clone_model(fitted)
    assert [weight.shape for weight in clone.weights] == [weight.shape for weight in fitted.weights]
    clone.set_weights(fitted.get_weights())
    np.testing.assert_allclose(clone(X.to_numpy()), fitted(X.to_numpy()), atol=1e-5)


def test_counts_and_zeros_are_recognised():
    rng = np.random.default_rng(0)
    model = build_ddn(2, 2)
    model.adapt(X, {"visits": rng.poisson(3, 256), "spend": np.maximum(Y - 100, 0)})
    assert [each.describe() for each in model.supports] == [
        "in steps of 1, at least 0",
        "continuous, point mass at 0, at least 0",
    ]


def test_a_split_of_dict_targets_counts_rows():
    model = build_ddn(2, 2, jit_compile=False, holdout=0, **SMALL)
    history = model.fit(X, {"u": Y, "v": -Y}, validation_split=0.25, batch_size=64, verbose=0)
    assert history.params["steps"] == 3


@needs_tensorflow
@pytest.mark.parametrize("kind", ["lookup", "feature space"])
def test_strings_reach_the_encoder(kind, tmp_path):
    colours = np.array(["red", "blue"] * 128, object)
    y = np.tile([0, 10], 128) + Y / 10
    if kind == "lookup":
        lookup = keras.layers.StringLookup(vocabulary=["red", "blue"], output_mode="one_hot")
        encoder = keras.Sequential([keras.Input((1,), dtype="string"), lookup])
        x = colours[:, None]
    else:
        encoder = keras.utils.FeatureSpace({"colour": "string_categorical", "b": "float_normalized"})
        x = {"colour": colours, "b": X.b.to_numpy("float32")}
        encoder.adapt(tf.data.Dataset.from_tensor_slices(x).batch(256))
    model = build_ddn(encoder=encoder, seed=0, learning_rate=0.03, **SMALL)
    board = keras.callbacks.TensorBoard(tmp_path / "logs", write_graph=False)
    model.fit(tf.data.Dataset.from_tensor_slices((x, y)).batch(32), epochs=8, callbacks=[board], verbose=0)
    model.save(tmp_path / "model.keras")
    means = load(tmp_path / "model.keras").predict_distribution(x).mean()
    np.testing.assert_allclose([means[0::2].mean(), means[1::2].mean()], [10, 20], atol=1)
    assert list(tmp_path.glob("logs/train/events*"))


def test_the_head_serves_in_a_model_of_two_outputs(tmp_path):
    head = DensityHead(name="price")
    head.adapt(Y)
    inputs = keras.Input((2,))
    features = keras.layers.Dense(16, "silu")(inputs)
    own = keras.Model(inputs, {"price": head(features), "sold": keras.layers.Dense(1, "sigmoid")(features)})
    own.compile(keras.optimizers.Adam(0.02), {"price": head.loss(), "sold": "binary_crossentropy"})
    own.fit(X.to_numpy(), {"price": Y, "sold": X.b.to_numpy() > 0}, epochs=15, verbose=0)
    own.save(tmp_path / "own.keras")
    loaded = keras.saving.load_model(tmp_path / "own.keras")
    parameters = loaded(X.to_numpy())["price"]
    dist = loaded.get_layer("price").distribution(parameters)
    assert np.abs(dist.mean() - Y).mean() < 2
    np.testing.assert_allclose(head.log_prob(parameters, Y), dist.log_prob(Y), atol=0.05)
    if keras.backend.backend() == "tensorflow":
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            total = tf.reduce_sum(head.log_prob(parameters, Y))
        assert np.abs(tape.gradient(total, parameters)[:, 0, 0]).mean() > 0.1


@pytest.mark.parametrize("policy", ["mixed_float16", "float64"])
def test_a_precision_trains_and_is_saved(policy, tmp_path):
    keras.config.set_dtype_policy(policy)
    try:
        model = build_ddn(2, jit_compile=False, holdout=0, **SMALL)
        assert np.isfinite(model.fit(X, Y, batch_size=128, verbose=0).history["loss"]).all()
        model.save(tmp_path / "model.keras")
    finally:
        keras.config.set_dtype_policy("float32")
    loaded = load(tmp_path / "model.keras")
    assert loaded.get_layer("hidden_0").dtype_policy.name == policy
    assert type(loaded.optimizer) is type(model.optimizer)
    assert int(loaded.optimizer.iterations) == int(model.optimizer.iterations)
    assert np.isfinite(loaded.predict_distribution(X).log_prob(Y)).all()


def test_an_unsupported_backend_and_a_fork_are_refused(fitted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(keras.backend, "backend", lambda: "torch")
        with pytest.raises(RuntimeError, match="tensorflow and jax"):
            build_ddn(2)
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(RuntimeError, match="spawn"):
        fitted.predict_distribution(X)


def test_the_estimator_trains_on_jax_and_its_file_opens_here(tmp_path):
    pytest.importorskip("jax")
    code = """
        from ddn_keras.ensemble import recipes
        from tests.conftest import fast, plain_table
        tiny = {"depth": 1, "hidden_units": 16, "filters": (), "num_bins": 16, "num_scales": 1}
        teachers, student = (recipes.Recipe((kind,), 1, 300, 64, tiny) for kind in (recipes.PRECISE, recipes.STUDENT))
        recipes.SMALL_PLANS["fast"] = recipes.Plan(teachers, (), student)
        model = fast().fit(*plain_table())
        model.save("model.keras")
        print(model.score(*plain_table(1000, 1)))
    """
    score = float(run_python(code, tmp_path, KERAS_BACKEND="jax", JAX_PLATFORMS="cpu"))
    assert score > -0.215 - 0.25
    assert load(tmp_path / "model.keras").score(*plain_table(1000, 1)) == pytest.approx(score, abs=1e-3)
