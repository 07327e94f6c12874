import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ddn_keras import load, metrics, zoo
from ddn_keras.datasets import UCI_TABLES, load_uci
from ddn_keras.saving.schema import FORMAT_VERSION
from tests.conftest import needs_data, needs_tensorflow
from zoo.train import held_out

FIXTURES = Path(__file__).parent / "fixtures"
MODELS = [(name, preset) for name in zoo.names() for preset in zoo.info(name)["presets"]]
SAMPLED = [pytest.param(*model, marks=() if model[0] == "yacht" else pytest.mark.release) for model in MODELS]
PINNED = json.loads((FIXTURES / "zoo_predictions.json").read_text())
pytestmark = pytest.mark.xdist_group("zoo")


def middle_row(name):
    return pd.DataFrame({column: [(v["min"] + v["max"]) / 2] for column, v in zoo.info(name)["features"].items()})


def test_every_table_has_a_model():
    assert zoo.names() == sorted(UCI_TABLES) and len(MODELS) == 16
    assert sum(file.stat().st_size for file in zoo.ROOT.rglob("*")) < 20e6


@pytest.mark.parametrize(("name", "preset"), MODELS)
def test_a_prediction_is_pinned(name, preset):
    model, row, pinned = zoo.load(name, preset), middle_row(name), PINNED[f"{name}/{preset}"]
    for x in (row.iloc[:, ::-1], row.to_numpy()):
        assert model.predict_distribution(x).log_prob(pinned["y"])[0] == pytest.approx(pinned["log_prob"], abs=1e-3)


@needs_data
@pytest.mark.parametrize(("name", "preset"), SAMPLED)
def test_the_card_gives_the_scores_of_the_shipped_weights(name, preset):
    table, model, card = load_uci(name), zoo.load(name, preset), zoo.info(name)["presets"][preset]["scores"]
    getattr(model, "model_", model).compile(jit_compile=False)  # quicker for one use, and a second way to get them
    test = held_out(name, table)
    dist, y = model.predict_distribution(table.x[test]), pd.DataFrame(table.y[test])
    assert -metrics.log_likelihood(dist, y) == pytest.approx(card["nll"], abs=2e-3)
    for target, own in metrics.summary(dist, y)["targets"].items():
        assert own == pytest.approx(card["targets"][target], rel=0.01)


@needs_tensorflow
@pytest.mark.parametrize(("name", "preset"), SAMPLED)
def test_each_saved_model_gives_the_pinned_prediction(name, preset):
    import tensorflow as tf

    row, pinned = middle_row(name), PINNED[f"{name}/{preset}"]
    inputs = row.to_dict("list") if preset == "default" else {"x": row.to_numpy()}
    inputs = {key: tf.constant(values, "float64") for key, values in (inputs | {"y": [pinned["y"]]}).items()}
    served = tf.saved_model.load(str(zoo.saved_model_path(name, preset)))
    assert served.signatures["log_prob"](**inputs)["log_prob"].numpy()[0] == pytest.approx(pinned["log_prob"], abs=1e-3)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="boston, concrete"):
        zoo.load("titanic")
    with pytest.raises(ValueError, match="It has: default"):
        zoo.load("power", "paper")


def test_a_damaged_file_is_caught(tmp_path, monkeypatch):
    shutil.copytree(zoo.ROOT / "yacht", tmp_path / "yacht")
    monkeypatch.setattr(zoo, "ROOT", tmp_path)
    for file, opener in [("model.keras", zoo.load), ("saved_model/saved_model.pb", zoo.saved_model_path)]:
        with (tmp_path / "yacht/default" / file).open("ab") as stream:
            stream.write(b"0")
        with pytest.raises(ValueError, match="checksum"):
            opener("yacht")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_files_of_every_released_format_still_open(version):
    folder = FIXTURES / f"format_{version}"
    for file, case in json.loads((folder / "expected.json").read_text()).items():
        if file.startswith(("mdn", "nfn")) and needs_tensorflow.args[0]:
            continue
        model, x = load(folder / file), pd.DataFrame(case["x"])
        np.testing.assert_allclose(model.predict_distribution(x).log_prob(case["y"]), case["log_prob"], atol=1e-3)
        if "interval" in case:
            np.testing.assert_allclose(model.predict_interval(x, 0.8), case["interval"], atol=1e-3)
