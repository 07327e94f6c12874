import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ddn_keras import __version__, load
from ddn_keras.io import text_files
from tests.conftest import ddn, plain_group

pytestmark = plain_group
NAME = "<b>$x_{$"


def installed(*arguments, **options):
    command = shutil.which("ddn", path=Path(sys.executable).parent)
    return subprocess.run([command, *map(str, arguments)], capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("cli"), np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": ["=1+1", 'a, "b"', *(f"{i:04}" for i in range(398))], NAME: rng.normal(size=400), "b": rng.random(400)}
    )
    table["c"] = rng.random(400)
    table["price"] = 50 + 10 * table[NAME] + rng.normal(size=400)
    table.to_csv(folder / "clean.csv", index=False)
    text = table.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (folder / "saved.csv").write_text("Prices\n\n" + text, "utf-8-sig")
    (folder / "fit.txt").write_text(fit(folder, "clean"))
    return folder


def fit(folder, name, *options):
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
        *options,
    )


def test_fit_reports_the_columns_and_beats_the_baseline(folder):
    lines = (folder / "fit.txt").read_text().splitlines()
    assert any(line.split() == ["price", "TARGET:", "continuous,", "at", "least", "0"] for line in lines)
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
    assert "<b>" not in page and page.index("lower than with no features") < page.index("The intervals") < page.index(
        "By segment"
    )
    table.assign(price=table.price + 4 * (table.b > 0.75)).to_csv(folder / "shifted.csv", index=False)
    ddn("report", folder / "clean.keras", folder / "shifted.csv", "-o", folder / "report.html")
    page = (folder / "report.html").read_text()
    assert "too narrow" in page and "total is too low" in page and page.split("<tbody>")[1].split()[1] == "<th>b:"


def test_further_answers_and_parquet(folder):
    table = pd.read_csv(folder / "clean.csv")[:3].assign(id=pd.array([9007199254740993, None, 7], "Int64"))
    table.loc[1, "price"] = 500
    table.loc[2, ["b", "price"]] = [50, np.nan]
    table.to_parquet(folder / "three.parquet")
    options = ["--std", "--mode", "--pdf", "40:60:3", "--outlier", "--unfamiliar", "--keep", "id"]
    ddn("predict", folder / "clean.keras", folder / "three.parquet", *options, "-o", folder / "out.parquet")
    assert "1 of 3 rows are unlike those in training, in: b (1)" in ddn.notes
    result = pd.read_parquet(folder / "out.parquet", dtype_backend="numpy_nullable")
    dist = load(folder / "clean.keras").predict_distribution(table)
    assert result.id.equals(table.id) and result.unfamiliar.tolist() == ["", "", "b"]
    expected = np.column_stack([dist.std(), dist.mode(), dist.pdf(50)])
    np.testing.assert_allclose(result[["price_std", "price_mode", "price_pdf_50"]].to_numpy(float), expected, atol=1e-3)
    assert result.outlier[0] < result.outlier[1] == 1 and result.outlier.isna()[2]
    printed = ddn("predict", folder / "clean.keras", folder / "three.parquet", "--keep", "id")
    assert printed.splitlines()[1].startswith("9007199254740993,")


def test_standard_input_is_read(folder):
    piped = ddn("predict", folder / "clean.keras", "-", input=(folder / "clean.csv").read_text())
    assert piped == ddn("predict", folder / "clean.keras", folder / "clean.csv")


def test_weights_groups_labels_and_censoring(folder):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(900) // 3, "code": rng.integers(2, size=900), "x": rng.random(900)})
    table["weight"] = np.where(table.id % 2, 9, 1)
    lifetime = 5 * table.code + 2 * (table.weight > 1) + rng.normal(size=900)
    limit = 5 * table.code + rng.uniform(1, 4, 900)
    table["price"] = np.minimum(lifetime, limit)
    table["upper"] = table.price.where(lifetime <= limit)
    table.to_csv(folder / "options.csv", index=False)
    printed = fit(folder, "options", "--weight", "weight", "--group", "id", "--categorical", "code", "--upper", "upper")
    assert "category, 2 repeated" in printed and "Trained on 765 rows" in printed  # whole groups of three
    medians = load(folder / "options.keras").predict_distribution(table).quantile(0.5)
    assert np.mean(medians - 5 * table.code) == pytest.approx(1.87, abs=0.25)  # unweighted: 1; uncensored: 1.5


def test_a_tiny_table_of_noise_gets_plain_words_and_an_interval(folder):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 5)), columns=["id", "a", "b", "c", "price"])
    noise.to_csv(folder / "noise.csv", index=False)
    assert "The features did not help" in fit(folder, "noise")
    assert "price_low90" in ddn("predict", folder / "noise.keras", folder / "noise.csv")
    assert "the model's own" in ddn.notes


def test_a_time_column_gets_a_test_on_later_rows(folder):
    shutil.copy(folder / "clean.csv", folder / "timed.csv")
    assert "On the latest 80 rows by 'c'" in fit(folder, "timed", "--time", "c", "--holdout", "0")
    ddn("report", folder / "timed.keras", folder / "timed.csv", "-o", folder / "timed.html")
    assert "Over time, by c" in (folder / "timed.html").read_text()


def test_the_demo_beats_a_gaussian(tmp_path):
    lines = ddn("demo", "--quality", "fast", "-o", tmp_path / "demo.png").splitlines()
    model, gaussian = next(line for line in lines if "log-likelihood" in line).split()[-2:]
    assert float(model) < float(gaussian) - 0.7 and (tmp_path / "demo.png").stat().st_size > 10_000


def test_the_zoo_is_listed_and_the_version_printed():
    assert "zoo:concrete" in ddn("zoo")
    assert ddn("--version").split() == ["ddn-keras", __version__]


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
