"""`ddn predict`."""

import csv
import io
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from ddn_keras.cli.opening import Model, Source, on_disk, open_model, read_features, writing
from ddn_keras.distributions import Distribution
from ddn_keras.distributions.conformal import Calibration
from ddn_keras.io import cells, sheets
from ddn_keras.tabular import DDNRegressor

MAX_DRAWS = 2**21  # held at once, for each target


@dataclass
class Request:
    mean: bool = False
    quantiles: Sequence[float] = ()
    intervals: Sequence[float] = ()
    above: Sequence[float] = ()
    below: Sequence[float] = ()
    samples: int = 0
    unfamiliar: bool = False
    keep: Sequence[str] = ()
    seed: int = 0


class Predictor:
    """Answers one block of a file after another, and counts the unfamiliar cells."""

    def __init__(self, model: Model, request: Request, decimal: str | None) -> None:
        if request.unfamiliar and not isinstance(model, DDNRegressor):
            raise ValueError("`--unfamiliar` needs a model made by `ddn fit` or `DDNRegressor`.")
        self.model = model
        self.request = request
        self.decimal = decimal
        self.rng = np.random.default_rng(request.seed)
        self.num_rows = 0
        self.num_unfamiliar = 0
        self.unfamiliar_columns: Counter[str] = Counter()

    def answer(self, block: pd.DataFrame) -> pd.DataFrame:
        if self.decimal in (None, cells.UNCLEAR):
            self.decimal = cells.decimal_mark(block)
        features = read_features(self.model, block, self.decimal)
        notes = {}
        if isinstance(self.model, DDNRegressor):
            encoding = self.model.encoding_
            values = encoding.values(features)
            dist = self.model.model_.predict_encoded(encoding, values)
            notes = self._note_unfamiliar(pd.DataFrame(encoding.unfamiliar(values), block.index, encoding.names))
        else:
            dist = self.model.predict_distribution(features)
        answers = pd.DataFrame(
            dict(_answers(dist, self.request, self.model.calibration, self.rng)) | notes, block.index
        )
        kept = block[sheets.find_columns(self.request.keep, block)].astype("string").apply(_as_text)
        return pd.concat([kept, answers], axis=1)

    def notes(self) -> Iterator[str]:
        calibration = self.model.calibration
        for coverage in self.request.intervals:
            if calibration and not calibration.can_cover(coverage):
                yield f"Too few rows were held out to calibrate a {100 * coverage:g}% interval, so it is the model's own."
        if self.num_unfamiliar:
            columns = ", ".join(f"{name} ({count:,})" for name, count in self.unfamiliar_columns.most_common(10))
            yield (
                f"{self.num_unfamiliar:,} of {self.num_rows:,} rows are unlike those in training, in: {columns}. "
                "Their answers allow for that; `--unfamiliar` marks them."
            )

    def _note_unfamiliar(self, flags: pd.DataFrame) -> dict[str, pd.Series]:
        self.num_rows += len(flags)
        self.num_unfamiliar += int(flags.any(axis=1).sum())
        flags = flags.loc[:, flags.any()]
        self.unfamiliar_columns.update(flags.sum().to_dict())
        if not self.request.unfamiliar:
            return {}
        names = pd.Series("", flags.index, "string")
        for name, is_unfamiliar in flags.items():
            names[is_unfamiliar] += f"{name}; "
        return {"unfamiliar": _as_text(names.str.removesuffix("; "))}


def predict(name: str, source: Source, output: Path | None, request: Request) -> None:
    with ExitStack() as stack:
        stream = sys.stdout
        if output:
            draft = stack.enter_context(writing(output, source.path, name))
            stream = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
        predictor = Predictor(open_model(name), request, source.decimal)
        separator = "\t" if output and output.suffix.lower() == ".tsv" else ","
        wholes = sheets.read_blocks(stack.enter_context(on_disk(source.path)), source.encoding, keep_empty_rows=True)
        rows = MAX_DRAWS // (request.samples or 1)
        blocks = (whole.iloc[i : i + rows] for whole in wholes for i in range(0, len(whole), rows))
        for number, result in enumerate(_one_ahead(map(predictor.answer, _one_ahead(blocks)))):
            if number == 0:
                header = _as_text(pd.Series(result.columns, dtype="string"))
                csv.writer(stream, delimiter=separator, lineterminator="\n").writerow(header)
            stream.write(_lines(result, separator))
    for note in predictor.notes():
        print(f"Note: {note}", file=sys.stderr)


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
    dist: Distribution, request: Request, calibration: Calibration | None, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    count = dist.num_targets
    draws = (
        dist.sample(request.samples, rng).reshape(len(dist), -1, count) if request.samples else np.empty((0, 0, count))
    )
    intervals = {}
    for coverage in request.intervals:
        if calibration and calibration.can_cover(coverage):
            intervals[coverage] = calibration.interval(dist, coverage).reshape(-1, count, 2)
        else:
            intervals[coverage] = dist.marginal_quantiles([(1 - coverage) / 2, (1 + coverage) / 2]).swapaxes(1, 2)
    by_target = {"mean": dist.mean().reshape(-1, count)} if request.mean else {}
    if request.quantiles:
        labels = [f"q{level:g}" for level in request.quantiles]
        by_target |= zip(labels, dist.marginal_quantiles(request.quantiles).swapaxes(0, 1), strict=True)
    for coverage, ends in intervals.items():
        by_target |= {f"low{100 * coverage:g}": ends[..., 0], f"high{100 * coverage:g}": ends[..., 1]}
    by_target |= {f"sample{k + 1}": draws[:, k] for k in range(request.samples)}
    for j, target in enumerate(dist.target_names or [f"y{j}" for j in range(count)]):
        one = dist.marginal(j)
        values = {label: columns[:, j] for label, columns in by_target.items()}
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
