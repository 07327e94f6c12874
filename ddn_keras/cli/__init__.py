"""The `ddn` command. This module only declares it, and imports nothing slow."""

import codecs
import errno
import os
import platform
import shutil
import sys
import warnings
from contextlib import suppress
from enum import StrEnum
from importlib import metadata
from pathlib import Path
from typing import Annotated

import platformdirs
import typer
from typer import Argument, Option

CACHED_FILES = 60  # of a few megabytes each

app = typer.Typer(
    help="Predict the whole distribution of a column from the other columns of a table.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


class Format(StrEnum):
    SAVED_MODEL = "saved_model"
    ONNX = "onnx"


class Quality(StrEnum):
    FAST = "fast"
    STANDARD = "standard"
    BEST = "best"


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",") if text]
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a list of numbers such as 0.05,0.5,0.95.") from None


def _shares(text: str) -> list[float]:
    if not all(0 < value < 1 for value in _numbers(text)):
        raise typer.BadParameter(f"each of {text} must be between 0 and 1, such as 0.9.")
    return _numbers(text)


def _grid(text: str) -> list[float]:
    if not text:
        return []
    try:
        low, high, count = map(float, text.split(":"))
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not LOW:HIGH:POINTS, such as 0:100:21.") from None
    if not (-1e300 < low < high < 1e300 and count in range(2, 1001)):
        raise typer.BadParameter("LOW must be under HIGH, and POINTS a whole number from 2 to 1000.")
    return [low + (high - low) * i / (count - 1) for i in range(int(count))]


def _bounds(text: str) -> tuple[float, ...]:
    low, comma, high = text.partition(",")
    if not comma:
        raise typer.BadParameter("write LOW,HIGH, leaving an open end empty, as in `0,`.")
    return tuple(_numbers(f"{low or '-inf'},{high or 'inf'}"))


def _decimal(mark: str | None) -> str | None:
    if mark not in (None, ".", ","):
        raise typer.BadParameter("it must be . or ,")
    return mark


def _encoding(name: str | None) -> str | None:
    try:
        return name and codecs.lookup(name).name
    except LookupError:
        raise typer.BadParameter(f"{name!r} is not the name of an encoding, such as cp1251.") from None


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"ddn-keras {metadata.version('ddn-keras')}")
        raise typer.Exit


Data = Annotated[
    Path,
    Argument(
        exists=True, dir_okay=False, allow_dash=True, help="A CSV, TSV, Parquet or xlsx file; - is standard input."
    ),
]
Encoding = Annotated[
    str | None, Option(callback=_encoding, help="Of a text file that is not UTF-8, UTF-16 or Windows-1252.")
]
Weight = Annotated[str | None, Option(help="A column of row weights.")]
Upper = Annotated[str | None, Option(help="For censored data, the column of upper ends. An empty end is open.")]
Model = Annotated[str, Argument(help="A .keras file, or a pretrained model such as zoo:concrete.")]
Decimal = Annotated[
    str | None, Option(callback=_decimal, help="The decimal mark, . or , if the file leaves it unclear.")
]
Exposure = Annotated[
    str | None, Option(help="A column of exposures, or one number. By default, the column used in training.")
]
Names = list[str] | None


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def fit(
    data: Annotated[list[Path], Argument(help="A CSV, TSV, Parquet or xlsx file, several of them, or a folder.")],
    target: Annotated[list[str], Option("--target", "-t", help="The column to predict. Repeat it for several.")],
    output: Annotated[Path, Option("--output", "-o", help="Where to save the model.")] = Path("model.keras"),
    ignore: Annotated[Names, Option(help="A column not to use, such as an id. Repeatable.")] = None,
    categorical: Annotated[Names, Option(help="A column of labels that looks like numbers. Repeatable.")] = None,
    weight: Weight = None,
    time: Annotated[str | None, Option(help="The column that orders the rows; by default the first of dates.")] = None,
    group: Annotated[str | None, Option(help="A column whose equal values mark rows that belong together.")] = None,
    bounds: Annotated[
        Names, Option(metavar="LOW,HIGH", help="The target's limits, as in `0,`; or one for each target.")
    ] = None,
    upper: Upper = None,
    exposure: Annotated[str | None, Option(help="A column, such as years insured, that the mean scales with.")] = None,
    increasing: Annotated[Names, Option(help="A column with which no quantile may fall. Repeatable.")] = None,
    decreasing: Annotated[Names, Option(help="A column with which no quantile may rise. Repeatable.")] = None,
    quality: Annotated[Quality, Option(help="How much effort to spend.")] = Quality.STANDARD,
    holdout: Annotated[float, Option(min=0, max=0.5, help="The share of rows kept to score and calibrate.")] = 0.15,
    seed: int = 0,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Train a model, and say how well it predicts rows that it did not see.

    The data may be larger than memory. If a fit is killed, the same command resumes it.
    """
    limits = [_bounds(text) for text in bounds or []]
    if output.suffix != ".keras":
        raise typer.BadParameter("the model's file name must end in .keras.")
    if both := set(increasing or []) & set(decreasing or []):
        raise typer.BadParameter(f"{both.pop()!r} cannot be both increasing and decreasing.")
    monotone = dict.fromkeys(increasing or [], 1) | dict.fromkeys(decreasing or [], -1)
    _cache_compiled_code()
    from ddn_keras import DDNRegressor
    from ddn_keras.cli import fitting, training_table

    roles = training_table.Roles(
        target, ignore or [], categorical or [], weight, group, upper, time, exposure, monotone
    )
    model = DDNRegressor(quality.value, limits[0] if len(limits) == 1 else limits or None, random_state=seed)
    fitting.fit(model, data, output, roles, holdout, decimal, encoding)


@app.command()
def predict(
    model: Model,
    data: Data,
    output: Annotated[Path | None, Option("--output", "-o", help="A .csv, .tsv or .parquet file.")] = None,
    mean: Annotated[bool, Option("--mean", help="The mean.")] = False,
    std: Annotated[bool, Option("--std", help="The standard deviation.")] = False,
    mode: Annotated[bool, Option("--mode", help="The likeliest value.")] = False,
    quantiles: Annotated[str, Option(metavar="LEVELS", help="Quantiles, as in 0.05,0.5,0.95.")] = "",
    interval: Annotated[str, Option(metavar="COVERAGES", help="Intervals, as in 0.9. Conformal if calibrated.")] = "",
    above: Annotated[str, Option(metavar="VALUES", help="The probability of exceeding each value.")] = "",
    below: Annotated[str, Option(metavar="VALUES", help="The probability of each value or less.")] = "",
    samples: Annotated[int, Option(min=0, max=1000, help="This many random draws for each row.")] = 0,
    pdf: Annotated[str, Option(metavar="LOW:HIGH:POINTS", help="The density at evenly spaced values.")] = "",
    outlier: Annotated[bool, Option("--outlier", help="How unusual each row's own target is, from 0 to 1.")] = False,
    explain: Annotated[bool, Option("--explain", help="Each column's share of the mean.")] = False,
    exposure: Exposure = None,
    unfamiliar: Annotated[bool, Option("--unfamiliar", help="Name each row's cells that are unlike training.")] = False,
    keep: Annotated[Names, Option("--keep", "--id", help="A column to copy to the output. Repeatable.")] = None,
    seed: int = 0,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Write one row of predictions for each row of DATA: by default the mean and a 90% interval, to standard output."""
    wanted: dict = {"mean": mean, "std": std, "mode": mode, "samples": samples, "outlier": outlier, "explain": explain}
    wanted |= {"quantiles": _shares(quantiles), "intervals": _shares(interval), "pdf": _grid(pdf)}
    wanted |= {"above": _numbers(above), "below": _numbers(below)}
    if not any(wanted.values()):
        wanted = {"mean": True, "intervals": [0.9]}
    if output and output.suffix.lower() not in (".csv", ".tsv", ".parquet"):
        raise typer.BadParameter("the output's name must end in .csv, .tsv or .parquet.")
    from ddn_keras.cli import answers, opening, predicting

    request = answers.Request(**wanted, unfamiliar=unfamiliar, keep=keep or [], seed=seed)
    predicting.predict(model, opening.Source(data, decimal, encoding, exposure), output, request)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    weight: Weight = None,
    upper: Upper = None,
    exposure: Exposure = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Score a model on rows whose targets are known."""
    from ddn_keras.cli import inspecting, opening

    inspecting.evaluate(model, opening.Source(data, decimal, encoding, exposure), weight, upper, json)


@app.command()
def report(
    model: Model,
    data: Data,
    output: Annotated[Path, Option("--output", "-o")] = Path("report.html"),
    weight: Weight = None,
    exposure: Exposure = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Write one HTML page with a verdict and where the model fails, on rows whose targets are known."""
    from ddn_keras.cli import inspecting, opening

    inspecting.write_report(model, opening.Source(data, decimal, encoding, exposure), weight, output)


@app.command()
def export(
    model: Model,
    output: Annotated[Path | None, Option("--output", "-o", help="By default saved_model, or model.onnx.")] = None,
    format: Annotated[Format | None, Option(help="By default onnx if the output's name ends in .onnx.")] = None,
) -> None:
    """Write a TensorFlow SavedModel or an ONNX file for serving."""
    from ddn_keras.cli import inspecting

    inspecting.export(model, output or Path("model.onnx" if format == Format.ONNX else "saved_model"), format)


@app.command()
def zoo(name: Annotated[str | None, Argument(help="Print this model's card.")] = None) -> None:
    """List the pretrained models."""
    from ddn_keras.cli import inspecting

    inspecting.show_zoo(name)


@app.command()
def demo(
    name: Annotated[str, Argument(help="ferry, a toy task (mng, m2u, banana) or a UCI table.")] = "ferry",
    output: Annotated[Path, Option("--output", "-o")] = Path("densities.png"),
    quality: Quality = Quality.STANDARD,
) -> None:
    """Train on example data, print held-out scores and plot predicted densities."""
    _cache_compiled_code()
    from ddn_keras.cli import demonstrating

    demonstrating.demo(name, output, quality.value)


def _cache_compiled_code() -> None:
    """So that a fit like an earlier one starts sooner. It is machine code, so each machine has a folder of its own."""
    folder = platformdirs.user_cache_path("ddn-keras") / f"{platform.node()}-{metadata.version('tensorflow')}"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        for file in sorted(folder.iterdir(), key=os.path.getmtime)[:-CACHED_FILES]:
            file.unlink()
        if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 2**30:
            os.environ.setdefault("TF_XLA_FLAGS", f'--tf_xla_persistent_cache_directory="{folder}"')


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # it announces itself, and XLA does not use it
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *where, **more: f"Note: {message}\n"
    try:
        app(prog_name="ddn")
    except (ValueError, OSError) as error:
        cause = "The disk is full." if getattr(error, "errno", None) == errno.ENOSPC else " ".join(str(error).split())
        sys.exit(f"Error: {cause}")
