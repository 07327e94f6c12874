import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from ddn_keras import load
from ddn_keras.cli import app
from ddn_keras.io import text_files
from tests.conftest import needs_tensorflow

pytestmark = pytest.mark.xdist_group("plain")  # shares compiled code with the estimator's tests
NAME = "<b>$x_{$"


def ddn(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def installed(*arguments, **options):
    command = shutil.which("ddn", path=Path(sys.executable).parent)
    return subprocess.run([command, *map(str, arguments)], capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("cli"), np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": ["=1+1", 'a, "b"', *(f"{i:04}" for i in range(398))], NAME: rng.normal(size=400), "b": rng.random(400)}
    )
    table["price"] = 50 + 10 * table[NAME] + rng.normal(size=400)
    table.to_csv(folder / "clean.csv", index=False)
    text = table.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (folder / "saved.csv").write_text("Prices\n\n" + text, "utf-8-sig")
    (folder / "fit.txt").write_text(fit(folder, "clean"))
    return folder


def fit(folder, name):
    return ddn(
        "fit",
        folder / f"{name}.csv",
        "-t",
        "price",
        "--ignore",
        "id",
        "--quality",
        "fast",
        "-o",
        folder / f"{name}.keras",
    )


def test_fit_reports_the_columns_and_beats_the_baseline(folder):
    lines = (folder / "fit.txt").read_text().splitlines()
    assert any(line.split() == ["price", "TARGET:", "continuous"] for line in lines)
    model, baseline = next(line for line in lines if "log-likelihood" in line).split()[-2:]
    assert float(model) < float(baseline) - 1.5


def test_predictions_equal_the_python_apis_and_keep_ids_as_text(folder, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_ROWS", 1000)
    table = pd.concat([pd.read_csv(folder / "clean.csv", dtype={"id": str})] * 6)
    table.to_csv(folder / "long.csv", index=False)
    options = ["--quantiles", "0.05,0.5", "--interval", "0.8", "--above", "50", "--samples", "2", "--keep", "ID"]
    result = pd.read_csv(
        io.StringIO(ddn("predict", folder / "clean.keras", folder / "long.csv", *options)), dtype={"id": str}
    )
    model = load(folder / "clean.keras")
    assert result.id.tolist() == table.id.replace("=1+1", "'=1+1").tolist()
    np.testing.assert_allclose(result["price_q0.05"], model.predict_distribution(table).quantile(0.05), atol=1e-3)
    np.testing.assert_allclose(result[["price_low80", "price_high80"]], model.predict_interval(table, 0.8), atol=1e-3)
    np.testing.assert_allclose(result.price_p_above_50, model.predict_distribution(table).sf(50), atol=1e-4)
    assert result.price_sample1.corr(result["price_q0.5"]) > 0.9


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_model(folder):
    fit(folder, "saved")
    runs = [
        ddn("predict", folder / f"{m}.keras", folder / f"{d}.csv") for m, d in [("clean", "saved"), ("saved", "clean")]
    ]
    assert runs[0].lower() == runs[1].lower() and len(runs[0].splitlines()) == 401


def test_evaluate_and_report(folder):
    table = pd.read_csv(folder / "clean.csv")
    scores = json.loads(ddn("evaluate", folder / "clean.keras", folder / "saved.csv", "--json"))
    assert scores["nll"] == pytest.approx(-load(folder / "clean.keras").score(table, table.price), abs=1e-4)
    shutil.copy(folder / "clean.csv", folder / "<i>.csv")
    ddn("report", folder / "clean.keras", folder / "<i>.csv", "-o", folder / "report.html")
    page = (folder / "report.html").read_text()
    assert page.count("data:image/png") == 5 and "<i>" not in page and "&lt;i&gt;" in page and "http" not in page


@needs_tensorflow
def test_export_and_zoo(folder):
    ddn("export", folder / "clean.keras", "-o", folder / "served")
    assert (folder / "served/saved_model.pb").is_file() and "zoo:concrete" in ddn("zoo")


def test_an_input_is_never_overwritten_and_a_failure_keeps_the_old_output(folder):
    data, output = folder / "clean.csv", folder / "old.csv"
    with pytest.raises(ValueError, match="is an input"):
        ddn("predict", folder / "clean.keras", data, "-o", data)
    output.write_text("old")
    with pytest.raises(ValueError, match="no column 'cement'"):
        ddn("predict", "zoo:concrete", data, "-o", output)
    assert output.read_text() == "old" and not list(folder.glob(".ddn-*"))


def test_a_mistake_gets_one_line(folder):
    result = installed("fit", folder / "clean.csv", "-t", "cost", cwd=folder)
    assert result.returncode == 1 and result.stderr.startswith("Error: The file has no column 'cost'")
    assert len(result.stderr.splitlines()) == 1


def test_help_imports_nothing_slow(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    result = installed("--help")
    assert "predict" in result.stdout and "typer" in result.stderr and "numpy" not in result.stderr
