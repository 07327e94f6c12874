"""`ddn predict`."""

import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from ddn_keras.cli import opening
from ddn_keras.cli.answers import Request, answer_columns, names_of, significant
from ddn_keras.cli.opening import Model, Source
from ddn_keras.distributions import Distribution
from ddn_keras.io import cells, sheets
from ddn_keras.io.writing import write_parquet, write_text
from ddn_keras.tabular import DDNRegressor

MAX_ANSWERS = 2**21  # held at once, for each target


class Predictor:
    """Answers one block of a file after another, and counts the unfamiliar cells."""

    def __init__(self, model: Model, request: Request, source: Source) -> None:
        if (request.unfamiliar or request.explain) and not isinstance(model, DDNRegressor):
            raise ValueError("`--unfamiliar` and `--explain` need a model made by `ddn fit` or `DDNRegressor`.")
        self.model = model
        self.request = request
        self.decimal = source.decimal
        self.exposure = source.exposure
        self.rng = np.random.default_rng(request.seed)
        self.num_rows = 0
        self.num_unfamiliar = 0
        self.unfamiliar_columns: Counter[str] = Counter()

    def answer(self, block: pd.DataFrame) -> pd.DataFrame:
        if self.decimal in (None, cells.UNCLEAR):
            self.decimal = cells.decimal_mark(block)
        features = opening.read_features(self.model, block, self.decimal)
        exposure = opening.read_exposure(self.model, block, self.exposure, self.decimal)
        extras: dict[str, pd.Series] = {}
        if isinstance(self.model, DDNRegressor):
            encoding = self.model.encoding_
            values = encoding.values(features) | encoding.read_exposure(features, exposure, len(block))
            dist = self.model.model_.predict_encoded(encoding, values)
            if self.request.explain:
                extras |= _explained(self.model.explain(features, exposure=exposure), dist)
            extras |= self._note_unfamiliar(pd.DataFrame(encoding.unfamiliar(values), block.index, encoding.names))
        else:
            dist = self.model.predict_distribution(features)
        answers = dict(answer_columns(dist, self.request, self.model.calibration, self.rng))
        if self.request.outlier:
            answers["outlier"] = self._outlier_scores(dist, block)
        kept = block[sheets.find_columns(self.request.keep, block)]
        return pd.concat([kept, pd.DataFrame(answers | extras, block.index)], axis=1)

    def _outlier_scores(self, dist: Distribution, block: pd.DataFrame) -> np.ndarray:
        """Empty for a row without its target."""
        y = sheets.read_numbers(list(opening.target_names(self.model)), block, self.decimal, complete=False)
        return significant(np.where(y.isna().any(axis=1), np.nan, dist.hdr_level(y.fillna(0))))

    def notes(self) -> Iterator[str]:
        calibration = self.model.calibration
        for coverage in self.request.intervals:
            if calibration and not calibration.can_cover(coverage):
                yield f"The {100 * coverage:g}% interval is the model's own: too few rows were held out to calibrate."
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
        return {"unfamiliar": names.str.removesuffix("; ")}


def _explained(shares: pd.DataFrame, dist: Distribution) -> dict[str, pd.Series]:
    by_target = [shares] if dist.num_targets == 1 else [shares[key] for key in shares.columns.unique(0)]
    pairs = zip(names_of(dist), by_target, strict=True)
    return {f"{target}_share_{name}": values for target, own in pairs for name, values in own.items()}


def predict(name: str, source: Source, output: Path | None, request: Request) -> None:
    with ExitStack() as stack:
        draft = stack.enter_context(opening.writing(output, source.path, name)) if output else None
        predictor = Predictor(opening.open_model(name), request, source)
        path = stack.enter_context(opening.on_disk(source.path))
        wholes = sheets.read_blocks(path, source.encoding, keep_empty_rows=True)
        rows = MAX_ANSWERS // max(request.samples + len(request.pdf), 1)
        blocks = (whole.iloc[i : i + rows] for whole in wholes for i in range(0, len(whole), rows))
        results = _one_ahead(map(predictor.answer, _one_ahead(blocks)))
        if draft is None:
            write_text(results, sys.stdout, ",")
        elif draft.suffix.lower() == ".parquet":
            write_parquet(results, draft)
        else:
            stream = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
            write_text(results, stream, "\t" if draft.suffix.lower() == ".tsv" else ",")
    for note in predictor.notes():
        print(f"Note: {note}", file=sys.stderr)


def _one_ahead(blocks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Makes the next block while this one is used. Reading and writing would each leave all cores but one idle."""
    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(lambda: next(blocks, None))
        while (block := coming.result()) is not None:
            coming = worker.submit(lambda: next(blocks, None))
            yield block
