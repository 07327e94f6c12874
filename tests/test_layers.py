import keras
import numpy as np
import pytest
from scipy.special import log_softmax

from benchmarks.stock import stock_loss, stock_twin
from ddn_keras import build_ddn, layers


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.mark.parametrize("num_targets", [1, 2])
@pytest.mark.parametrize("training", [False, True])
def test_the_paper_model_equals_its_twin_of_stock_layers(num_targets, training):
    rng = np.random.default_rng(0)
    model = build_ddn(3, num_targets, "paper", variational=False)
    x = rng.normal(size=(5, 3)).astype("float32")
    model.adapt(x, rng.normal(size=(5, num_targets)))
    for weight in model.trainable_weights:  # so that no bias is zero
        weight.assign(np.array(weight) + rng.normal(0, 0.2, weight.shape))
    logits = np.array(stock_twin(model)(x, training=training))
    expected = log_softmax(logits, axis=tuple(range(1, logits.ndim)))
    assert expected.std() > 0.05
    np.testing.assert_allclose(model(x, training=training), expected, atol=2e-4)


def test_the_multiscale_loss_equals_pooling_and_cross_entropy():
    rng = np.random.default_rng(0)
    logits, bins = rng.normal(0, 3, (6, 1024)).astype("float32"), rng.integers(1024, size=6)
    head = layers.MultiscaleSoftmaxHead(8)
    np.testing.assert_allclose(head.cross_entropy(bins, head(logits)), stock_loss(bins, logits), rtol=1e-5)
    assert [scale.shape[1] for scale in head.scales(logits)] == [1024, 512, 256, 128, 64, 32, 16, 8]


def test_the_bottleneck_is_noisy_in_training_only_and_adds_its_kl():
    layer, x = layers.VariationalBottleneck(4, beta=0.5, seed=0), np.ones((20_000, 3), "float32")
    mean = np.array(layer(x))
    np.testing.assert_array_equal(layer(x), mean)
    draws = np.array(layer(x, training=True))
    np.testing.assert_allclose(draws.mean(axis=0), mean[0], atol=0.1)
    variance = draws.var(axis=0)
    kl = np.sum(mean[0] ** 2 + variance - 1 - np.log(variance)) / 2
    assert np.sum(layer.losses[0]) == pytest.approx(0.5 * kl, rel=0.1)


@pytest.mark.parametrize("filters", [1, 8])
def test_members_equal_separate_blocks(filters):
    x = np.random.default_rng(0).normal(size=(2, 3, 8, 12)).astype("float32")
    together = layers.UpsampleConvBlock1D(filters, batch_norm=False, members=2)
    outputs, alone = together(x), layers.UpsampleConvBlock1D(filters, batch_norm=False)
    alone.build(x.shape[1:])
    alone.set_weights([weight[1] for weight in together.get_weights()])
    np.testing.assert_allclose(outputs[1], alone(x[1]), atol=1e-5)


def test_each_member_embeds_its_chosen_features_alone():
    x = np.random.default_rng(0).normal(size=(6, 5)).astype("float32")
    some, twin = layers.PeriodicEmbedding([1.0, 1.0], num_chosen=2), layers.PeriodicEmbedding([1.0])
    some.build(x.shape)
    twin.build((6, 2))
    some.chosen.assign([[0, 1], [4, 2]])
    some.visible.assign([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1]])
    twin.set_weights([*(weight[1:] for weight in some.get_weights()[:3]), np.array([[1, 0]])])
    outputs = np.array(some(x))
    assert outputs.shape == some.compute_output_shape(x.shape) == (2, 6, 15)
    np.testing.assert_allclose(outputs[1, :, :10], twin(x[:, [4, 2]])[0], atol=1e-5)
    np.testing.assert_allclose(outputs[1, :, 10:], x * [0, 1, 0, 1, 1], rtol=0.1)


def test_dropout_drops_at_each_members_rate():
    outputs = np.array(layers.MemberDropout([0.0, 0.3])(np.ones((2, 500, 64), "float32"), training=True))
    np.testing.assert_allclose((outputs == 0).mean(axis=(1, 2)), [0, 0.3], atol=0.02)
    np.testing.assert_allclose(outputs.mean(axis=(1, 2)), 1, atol=0.03)


@pytest.mark.parametrize(
    ("block", "shape"), [(layers.UpsampleConvBlock1D, (4, 4)), (layers.UpsampleConvBlock2D, (2, 2, 4))]
)
def test_the_layers_train_and_reload_in_a_users_own_model(block, shape, tmp_path):
    rank = len(shape) - 1
    head = layers.MultiscaleSoftmaxHead(2, rank)
    stack = [
        layers.VariationalBottleneck(16),
        keras.layers.Reshape(shape),
        block(1),
        keras.layers.Reshape([4 * n for n in shape[:-1]]),
    ]
    model = keras.Sequential([keras.Input((2,)), *stack, head])
    model.compile(keras.optimizers.Adam(0.05), head.loss())
    x = np.random.default_rng(0).normal(size=(64, 2))
    losses = model.fit(x, np.full((64, rank), 5), epochs=10, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]
    model.save(tmp_path / "own.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "own.keras")(x), model(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.VariationalBottleneck(0), "latent_dim"),
        (lambda: layers.VariationalBottleneck(2, beta=-1), "beta"),
        (lambda: layers.UpsampleConvBlock1D(2, factor=1), "factor"),
        (lambda: layers.UpsampleConvBlock1D(2, members=2), "batch_norm"),
        (lambda: layers.MultiscaleSoftmaxHead(4)(np.zeros((1, 12))), "num_scales"),
    ],
)
def test_a_bad_argument_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
