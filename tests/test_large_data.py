"""Shards, rows that do not fit in memory, and fits that are stopped and resumed."""

import keras
import numpy as np
import pandas as pd
import pytest

from ddn_keras import build_ddn, load, read_shards
from ddn_keras.data import summary
from ddn_keras.distributions.observations import Labels
from ddn_keras.ensemble import backup, folds, training
from ddn_keras.ensemble.training_set import Block, Declared, TrainingSet
from ddn_keras.io import shards, spill, text_files
from tests.conftest import ddn, fast, plain_group, plain_table


@pytest.fixture
def small_memory(monkeypatch):
    monkeypatch.setattr(spill, "WINDOW_BYTES", 2**14)
    monkeypatch.setattr(text_files, "BLOCK_ROWS", 500)
    monkeypatch.setattr(shards, "SAMPLE_ROWS", (60, 60))


def write_shards(folder, suffix="csv"):
    """Three files, sorted by the target, and what Spark leaves beside them."""
    x, y = plain_table(3000)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "y": y}).sort_values("y")
    for i in range(4):
        part = table.iloc[i * 1000 : (i + 1) * 1000, :: -1 if i == 1 else 1]
        getattr(part, f"to_{suffix}")(folder / f"part-{i}.{suffix}", index=False)
    (folder / "_SUCCESS").touch()
    (folder / f".part-0.{suffix}").write_text("hidden")
    return table


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_each_epoch_gives_every_row_once_and_well_mixed(suffix, tmp_path, small_memory):
    table = write_shards(tmp_path, suffix)
    dataset = read_shards(tmp_path if suffix == "csv" else f"{tmp_path}/part-*", "y", batch_size=128)
    epochs = [[pd.DataFrame(x | y) for x, y in dataset.as_numpy_iterator()] for _ in range(2)]
    assert len(dataset) == 24 and not epochs[0][0].equals(epochs[1][0])
    for batches in epochs:
        np.testing.assert_allclose(pd.concat(batches).sort_values("y")[["a", "b", "c", "y"]], table, atol=1e-12)
        assert max(abs(batch.y.mean()) for batch in batches) < 0.5  # a file's own is 1.1


def test_a_bad_shard_is_named(tmp_path):
    table = write_shards(tmp_path)
    table.assign(b=["1", "x"] * 1500).to_csv(tmp_path / "part-9.csv", index=False)
    with pytest.raises(ValueError, match="'b' holds 'x' in data row 2 of .*part-9.csv"):
        read_shards(tmp_path, "y")
    table.assign(d=1).to_csv(tmp_path / "part-9.csv", index=False)
    with pytest.raises(ValueError, match="part-9.csv has the columns"):
        read_shards(tmp_path, "y")
    with pytest.raises(FileNotFoundError, match="nothing"):
        read_shards(tmp_path / "nothing*", "y")


class Stop(Exception):
    pass


def test_a_keras_model_trains_on_shards_and_resumes(tmp_path):
    table = write_shards(tmp_path)
    dataset = read_shards(tmp_path, "y", batch_size=100)

    def stop_in_third_epoch(epoch, logs):
        if epoch == 2:
            raise Stop

    def fit(*callbacks):
        model = build_ddn(3, seed=0, members=1, jit_compile=False)
        saving = keras.callbacks.BackupAndRestore(str(tmp_path / "_backup"), double_checkpoint=True)
        return model, model.fit(dataset, epochs=4, callbacks=[saving, *callbacks], verbose=0)

    with pytest.raises(Stop):
        fit(keras.callbacks.LambdaCallback(on_epoch_begin=stop_in_third_epoch))
    model, history = fit()
    assert history.epoch == [2, 3] and int(model.optimizer.iterations) == 4 * 30
    assert model.predict_distribution(table.iloc[:, ::-1]).log_prob(table.y).mean() > -0.3  # the truth: -0.215


def test_a_long_streams_summary_is_a_sample_with_its_extremes(monkeypatch):
    monkeypatch.setattr(summary, "SAMPLE_SIZE", 1000)
    y = np.arange(50_000.0)[:, None]
    result = summary.summarize(((part, Labels(part, part, np.ones(500))) for part in np.split(y, 100)), True, False)
    assert len(result.labels.low) <= 1002 and np.ptp(result.labels.low) == 49_999
    assert np.median(result.labels.low) == pytest.approx(25_000, rel=0.1)
    np.testing.assert_allclose([result.feature_mean[0], result.feature_std[0]], [y.mean(), y.std()])


def test_further_rows_of_a_held_out_group_are_not_trained_on(small_memory):
    def block(groups):
        return Block(groups[:, None], groups + rng.random(len(groups)), groups=groups)

    rng = np.random.default_rng(0)
    data = TrainingSet(block(rng.integers(30, size=200)), Declared("auto", None, None, None), None, rng)
    data.add([block(rng.integers(40, size=2000))._asdict()], rng)
    three = folds.Folds(3, data.num_parts, False)
    positions, owners = three.held_out(data.rows, False, rng)
    windows = data.windows(rng)
    one_pass = [next(windows) for _ in range(data._spill.num_windows)]
    assert len(one_pass) > 1 and sum(len(window.x) for window in one_pass) == 2200
    for fold in range(3):
        trained = {int(y) for window in one_pass for y in window.labels.low[three.trains_on(window)[:, fold], 0]}
        assert trained == set(range(40)) - {int(y) for y in data.rows.labels.low[positions[owners == fold], 0]}


@plain_group
def test_the_command_learns_from_the_rows_that_it_does_not_hold(tmp_path, small_memory):
    table = write_shards(tmp_path)
    options = ["-t", "y", "--quality", "fast", "-o", tmp_path / "model.keras"]
    assert "Trained on 2,991 rows" in ddn("fit", tmp_path, *options)
    assert load(tmp_path / "model.keras").score(table, table.y) > -0.215 - 0.06
    assert not (tmp_path / "model.keras.backup").exists()
    table.assign(y=[0, 0, -9] + [0] * 2997).to_csv(tmp_path / "part-9.csv", index=False)
    with pytest.raises(ValueError, match="outside the bounds .* in data row 3 of .*part-9.csv"):
        ddn("fit", *sorted(tmp_path.glob("part*")), "--bounds=-8,", *options)


@plain_group
def test_a_stopped_fit_resumes_to_the_same_model(plain, tmp_path, monkeypatch):
    (x, y), checks, check = plain_table(), [], training.Checkpoints.check
    expected = plain.predict(x)

    def check_or_stop(self, step):
        checks.append(step)
        if checks == [0, 50, 100, 150]:
            raise Stop
        check(self, step)

    monkeypatch.setattr(backup, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(training.Checkpoints, "check", check_or_stop)
    with pytest.raises(Stop):
        fast().fit(x, y, backup_dir=tmp_path)
    fast().fit(x, -y, backup_dir=tmp_path)  # another fit neither reads nor removes it
    assert checks[4:6] == [0, 50]
    checks.clear()
    np.testing.assert_array_equal(fast().fit(x, y, backup_dir=tmp_path).predict(x), expected)
    assert checks[:2] == [0, 150] and not tmp_path.exists()
