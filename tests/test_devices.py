"""Training on two devices, or in two processes, gives what one device gives."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ddn_keras import load
from tests.conftest import needs_tensorflow, run_python

# Plain gradient descent, under which a wrongly weighted term would show: Adam undoes a common factor.
TRAIN = """
import gc; gc.disable()
import json, keras, numpy as np, tensorflow as tf
from ddn_keras import build_ddn

def train(rows):
    rng = np.random.default_rng(0)
    x = 100 + 5 * rng.normal(size=(rows, 2))
    y, weights = x[:, 0] + rng.normal(size=rows), rng.exponential(size=rows) ** 2
    model = build_ddn(2, beta=0.1, members=2, hidden_units=16, depth=1, filters=(), num_bins=16, num_scales=2, seed=0)
    model.compile(keras.optimizers.SGD(0.05))
    model.head.parts["bottleneck"].initial_sigma = 1e-6  # each device draws noise of its own
    return model, tf.data.Dataset.from_tensor_slices((x, y, weights)).batch(64, rows % 64 == 0), x, y

def report(model, data, x, y):
    history = model.fit(data, epochs=3, validation_data=data, verbose=0).history
    scaling = [*model.feature_scaler.get_statistics().ravel(), *model.target_scaler.get_statistics().ravel()]
    print(json.dumps(history | {"scaling": scaling, "log_prob": model.predict_distribution(x).log_prob(y).tolist()}))
"""


def assert_alike(*outputs):
    first, *others = (json.loads(line) for output in outputs for line in output.splitlines() if line.startswith("{"))
    assert others and first["loss"][-1] < first["loss"][0] and first["kl"][0] > 0.1
    for other in others:
        for name, values in first.items():
            np.testing.assert_allclose(other[name], values, rtol=1e-3, atol=1e-3, err_msg=name)


@needs_tensorflow
def test_mirrored_strategy(tmp_path):
    code = """
tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
report(*train(129))  # the last batch leaves one replica without a row
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    model, *data = train(129)
assert model.distribute_strategy.num_replicas_in_sync == 2
report(model, *data)
"""
    assert_alike(run_python(TRAIN + code, tmp_path))


@pytest.mark.release
def test_data_parallel_in_two_processes(tmp_path):
    pytest.importorskip("jax")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    start = f"""
import keras
keras.distribution.initialize("{address}", 2, {{}})
keras.distribution.set_distribution(keras.distribution.DataParallel())
assert len(keras.distribution.list_devices()) == 2
"""
    code = """
import jax, os, pandas as pd
from ddn_keras import read_shards
model, _, x, y = train(128)
table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y, "w": (x[:, 1] - 100) ** 2})
table.to_csv(path := f"{os.getpid()}.csv", index=False)
report(model, read_shards(path, "y", weight="w", batch_size=64, drop_remainder=True), x, y)
if jax.process_index() == 0:
    model.save(f"{os.getpid()}.keras")
"""
    programs = [prefix + TRAIN + code for prefix in ("", start.format(0), start.format(1))]
    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(lambda code: run_python(code, tmp_path, KERAS_BACKEND="jax", JAX_PLATFORMS="cpu"), programs)
    assert_alike(*runs)
    alone, together = (load(path).get_weights() for path in tmp_path.glob("*.keras"))
    np.testing.assert_allclose(*(np.concatenate(weights, axis=None) for weights in (alone, together)), atol=1e-3)
