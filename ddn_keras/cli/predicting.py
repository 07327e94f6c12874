"""`ddn predict`."""

import csv
import io
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.csv

from ddn_keras.cli.opening import open_model, read_features, writing
from ddn_keras.distributions import Distribution
from ddn_keras.io import cells, sheets

MAX_DRAWS = 2**21  # held at once, for each target


@dataclass
class Request:
    mean: bool = False
    quantiles: Sequence[float] = ()
    intervals: Sequence[float] = ()
    above: Sequence[float] = ()
    below: Sequence[float] = ()
    samples: int = 0


def predict(
    name: str, data: Path, output: Path | None, request: Request, keep: list[str], seed: int, decimal: str | None
) -> None:
    with ExitStack() as stack:
        stream: Any = sys.stdout
        if output:
            draft = stack.enter_context(writing(output, data, name))
            stream = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
        model, rng = open_model(name), np.random.default_rng(seed)
        separator = "\t" if output and output.suffix.lower() == ".tsv" else ","
        rows = MAX_DRAWS // (request.samples or 1)
        blocks = (whole.iloc[i : i + rows] for whole in sheets.read_blocks(data) for i in range(0, len(whole), rows))

        def answer(block: pd.DataFrame) -> pd.DataFrame:
            nonlocal decimal
            decimal = decimal or cells.decimal_mark(block)
            dist = model.predict_distribution(read_features(model, block, decimal))
            answers = pd.DataFrame(
                dict(_answers(dist, request, getattr(model, "calibration_", None), rng)), block.index
            )
            kept = block[sheets.find_columns(keep, block)].astype("string").apply(_as_text)
            return pd.concat([kept, answers], axis=1)

        for number, result in enumerate(_one_ahead(map(answer, _one_ahead(blocks)))):
            if number == 0:
                header = _as_text(pd.Series(result.columns, dtype="string"))
                csv.writer(stream, delimiter=separator, lineterminator="\n").writerow(header)
            stream.write(_lines(result, separator))


def _one_ahead(blocks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Makes the next block while this one is used. Reading and writing would each leave all cores but one idle."""
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(lambda: next(blocks, None))
        while (block := coming.result()) is not None:
            coming = worker.submit(lambda: next(blocks, None))
            yield block


def _lines(table: pd.DataFrame, separator: str) -> str:
    """Arrow writes numbers ten times as fast as pandas. It quotes all text or none."""
    texts = (text for _, text in table.select_dtypes("string").items())
    quoting = "needed" if any(text.str.contains(f'["\r\n{separator}]').any() for text in texts) else "none"
    columns, sink = [pyarrow.array(values) for _, values in table.items()], io.BytesIO()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
    pyarrow.csv.write_csv(pyarrow.table(columns, list(table.columns)), sink, options)
    return sink.getvalue().decode()


def _answers(
    dist: Distribution, request: Request, calibration: Any, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    count = dist.num_targets
    draws = (
        dist.sample(request.samples, rng).reshape(len(dist), -1, count) if request.samples else np.empty((0, 0, count))
    )
    conformal = {c: calibration.interval(dist, c).reshape(-1, count, 2) for c in request.intervals if calibration}
    for j, target in enumerate(dist.target_names or [f"y{j}" for j in range(count)]):
        one = dist.marginal(j)
        values = {"mean": one.mean()} if request.mean else {}
        if request.quantiles:
            values |= zip(
                [f"q{level:g}" for level in request.quantiles], one.quantile(request.quantiles).T, strict=True
            )
        for coverage in request.intervals:
            ends = conformal[coverage][:, j] if calibration else one.interval(coverage)
            values |= {f"low{100 * coverage:g}": ends[:, 0], f"high{100 * coverage:g}": ends[:, 1]}
        values |= {f"sample{k + 1}": draws[:, k, j] for k in range(request.samples)}
        digits = 6 - int(np.floor(np.log10(one.scales[0])))  # past a millionth of the scale is rounding noise
        for label, column in values.items():
            exact = np.isin(column, one.supports[0].point_masses)
            yield f"{target}_{label}", np.where(exact, column, column.round(digits))
        yield from ((f"{target}_p_above_{value:.15g}", _significant(one.sf(value))) for value in request.above)
        yield from ((f"{target}_p_at_most_{value:.15g}", _significant(one.cdf(value))) for value in request.below)


def _significant(probabilities: np.ndarray) -> np.ndarray:
    unit = 10 ** (np.floor(np.log10(np.maximum(probabilities, 1e-40))) - 5)
    return (np.round(probabilities / unit) * unit).astype("float32")  # which is written with those six digits


def _as_text(text: pd.Series) -> pd.Series:
    """A spreadsheet would run a cell that starts like a formula, unless it starts with an apostrophe."""
    formula = text.str.match(r"[=+\-@\t\r]") & pd.to_numeric(text, errors="coerce").isna()
    return text.mask(formula.fillna(False), "'" + text)
