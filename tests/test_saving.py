import json
import zipfile

import keras
import numpy as np
import pytest

from ddn_keras import build_ddn, load
from ddn_keras.datasets import MNG
from ddn_keras.ensemble import backup
from ddn_keras.saving import files
from tests.conftest import needs_tensorflow, run_python

pytestmark = pytest.mark.xdist_group("saving")
X, Y = MNG().sample(64, 0)


@pytest.fixture(scope="module")
def model():
    model = build_ddn(1, preset="paper", seed=0, jit_compile=False)
    model.fit(X, Y + 1e9, epochs=2, verbose=0)
    return model


def test_a_new_process_predicts_the_same_and_trains_on(model, tmp_path):
    model.save(tmp_path / "model.keras")
    code = """
        import json, sys, ddn_keras
        x, y = ddn_keras.datasets.MNG().sample(64, 0)
        model = ddn_keras.load("model.keras")
        before = model.predict_distribution(x).log_prob(y + 1e9).tolist()
        steps = int(model.optimizer.iterations.numpy())
        model.fit(x, y + 1e9, epochs=8, verbose=0)
        after = model.predict_distribution(x).log_prob(y + 1e9).mean()
        print(json.dumps([before, steps, after, "tensorflow_probability" in sys.modules]))
    """
    before, steps, after, imported_tfp = json.loads(run_python(code, tmp_path, KERAS_BACKEND="tensorflow"))
    np.testing.assert_allclose(before, model.predict_distribution(X).log_prob(Y + 1e9), atol=1e-4)
    assert steps == 4 and after > np.mean(before) and not imported_tfp


@needs_tensorflow
def test_the_export_runs_on_tensorflow_alone(model, tmp_path):
    model.export(tmp_path / "export")
    (tmp_path / "export/notes.txt").write_text("mine")
    model.export(tmp_path / "export")  # replaces the first, and keeps what it did not write
    assert (tmp_path / "export/notes.txt").read_text() == "mine"
    np.savez(tmp_path / "rows.npz", x=X[:7], y=Y[:7] + 1e9)
    code = """
        import json, sys, numpy as np, tensorflow as tf
        served, rows = tf.saved_model.load("export"), np.load("rows.npz")
        results = []
        for n in (1, 7):
            x, y = rows["x"][:n], rows["y"][:n]
            levels = np.array([0.1, 0.9])
            arguments = {"mean": {}, "log_prob": {"y": y}, "cdf": {"y": y}, "quantile": {"levels": levels}}
            results.append({k: served.signatures[k](x=x, **v)[k].numpy().tolist() for k, v in arguments.items()})
            assert served.signatures["sample"](x=x, num_samples=3, seed=0)["sample"].shape == (n, 3)
        assert "ddn_keras" not in sys.modules
        print(json.dumps(results))
    """
    for n, answers in zip((1, 7), json.loads(run_python(code, tmp_path)), strict=True):
        dist, y = model.predict_distribution(X[:n]), Y[:n] + 1e9
        expected = {
            "mean": dist.mean(),
            "log_prob": dist.log_prob(y),
            "cdf": dist.cdf(y),
            "quantile": dist.quantile([0.1, 0.9]),
        }
        for name, values in expected.items():
            np.testing.assert_allclose(answers[name], values, rtol=0, atol=1e-4)


@needs_tensorflow
def test_export_does_not_replace_other_files(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError):
        model.export(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_failed_save_leaves_the_previous_file_whole(model, tmp_path, monkeypatch):
    path = tmp_path / "model.keras"
    model.save(path)
    before = path.read_bytes()
    assert len(before) < 12 * model.count_params() + 200_000  # the weights, two moments, and little else

    def fail(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(keras.layers.Dense, "save_own_variables", fail)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_saving_keeps_permissions_and_clears_what_a_killed_save_left(model, tmp_path):
    path = tmp_path / "model.keras"
    path.touch(0o600)
    (tmp_path / ".ddn-killed/new").mkdir(parents=True)
    with files.replacing(tmp_path / "other.txt") as draft:  # a save that is still under way is left alone
        model.save(path)
        draft.write_text("whole")
    assert path.stat().st_mode & 0o777 == 0o600
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.keras", "other.txt"]


def test_a_backup_outlives_the_removal_of_its_folder_by_another_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "SECONDS_BETWEEN", 0)
    first, second = (backup.Backup(tmp_path / "backup", [seed]) for seed in (0, 1))
    second.remove()
    first.save_if_due(lambda: [np.ones(2)])
    assert first.load()[0].tolist() == [1, 1]


def test_a_truncated_or_missing_file_is_named(model, tmp_path):
    path = tmp_path / "model.keras"
    with pytest.raises(FileNotFoundError, match="model.keras"):
        load(path)
    model.save(path)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(ValueError, match="truncated"):
        load(path)


def test_a_newer_format_is_refused(model, tmp_path):
    model.save(tmp_path / "old.keras")
    with zipfile.ZipFile(tmp_path / "old.keras") as old, zipfile.ZipFile(tmp_path / "new.keras", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"format_version": ', b'"format_version": 99'))
    with pytest.raises(ValueError, match="^This model was saved in format 99"):
        load(tmp_path / "new.keras")


def test_weights_carry_the_scaling(model, tmp_path):
    model.save_weights(tmp_path / "model.weights.h5")
    fresh = build_ddn(1, preset="paper", jit_compile=False)
    fresh.optimizer.build(fresh.trainable_variables)
    fresh.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_array_equal(fresh.predict_distribution(X).mean(), model.predict_distribution(X).mean())
