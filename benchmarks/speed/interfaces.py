"""Fitting, and every query, through each interface and at each size."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from benchmarks.speed.meter import metered
from benchmarks.speed.tables import ddn, make_table, write_csv
from benchmarks.trials import Row
from ddn_keras import DDNRegressor, Distribution, build_ddn, load
from ddn_keras.data.inputs import Scaled
from ddn_keras.distributions.runner import CHUNK_ROWS
from ddn_keras.models.runners import MAX_STORED_PARAMETERS

INTERFACES = ["estimator", "Keras", "command", "SavedModel"]  # the first fits the model that all of them query
SIZES = [1, 1_000, 100_000, 1_000_000]
LEVELS = np.arange(1, 20) / 20
DRAWS = 10
FIT_BUDGETS = 4
Work = Callable[[], Any]


def each_target(dist: Distribution, y: pd.DataFrame, ask: Callable[[Distribution, pd.Series], Any]) -> list[Any]:
    return [ask(dist.marginal(name), values) for name, values in y.items()]


QUERIES: dict[str, Callable[[Distribution, pd.DataFrame], Any]] = {
    "mean": lambda dist, y: dist.mean(),
    "log_prob": Distribution.log_prob,
    "cdf": partial(each_target, ask=Distribution.cdf),
    "quantile": partial(each_target, ask=lambda one, y: one.quantile(LEVELS)),
    "crps": partial(each_target, ask=Distribution.crps),
    "sample": lambda dist, y: dist.sample(DRAWS, seed=0),
    "regions": lambda dist, y: dist.hdr(0.9),
}
OPTIONS = {
    "mean": ["--mean"],
    "cdf": ["--below", 1],
    "quantile": ["--quantiles", ",".join(map(str, LEVELS))],
    "sample": ["--samples", DRAWS],
}


def measure(table: str, interface: str, folder: Path, budget: float) -> list[Row]:
    """A size is left out once the one before it foretells more than `budget` seconds."""
    path, results = folder / f"{table}.keras", []

    def at_each_size(work: str, prepare: Callable[..., Work], sizes: list[int]) -> Iterator[Row]:
        fixed_cost = 0.0
        for rows, next_rows in zip(sizes, [*sizes[1:], 0], strict=True):
            if work != "fit" and rows < SIZES[-1]:  # compiles, on as few rows as take the same path
                enough = CHUNK_ROWS[-2] if rows <= CHUNK_ROWS[-1] else MAX_STORED_PARAMETERS // row_size
                prepare(*make_table(table, min(rows, enough + 1)))()
            result = metered(prepare(*make_table(table, rows, seed=int(work != "fit"))))
            yield {"work": work, "rows": rows} | result
            fixed_cost = result["seconds"] if rows == 1 else fixed_cost
            growth = np.sqrt(next_rows / rows) / FIT_BUDGETS if work == "fit" else next_rows / rows
            if rows > 1 and (result["seconds"] - fixed_cost) * growth > budget:
                return

    if interface != "SavedModel":
        results += at_each_size("fit", partial(fitting, interface, path), SIZES[1:])
    model = load(path).model_
    row_size = int(np.prod(model.output.shape[1:]))
    for query, prepare in queries(interface, path).items():
        results += at_each_size(query, prepare, SIZES)
    return [result | {"members": model.members} for result in results]


def fitting(interface: str, path: Path, x: pd.DataFrame, y: pd.DataFrame) -> Work:
    if interface == "estimator":
        return lambda: DDNRegressor(random_state=0, verbose=False).fit(x, y).save(path)
    if interface == "Keras":
        return lambda: build_ddn(x.shape[1], y.shape[1]).fit(x, y, batch_size=256, verbose=0)
    targets = [f"--target={name}" for name in y]
    return partial(ddn, "fit", write_csv(path.with_suffix(".csv"), x, y), *targets, "-o", path.with_stem("command"))


def queries(interface: str, path: Path) -> dict[str, Callable[..., Work]]:
    """For each query that the interface has, a function from rows to the work to time."""
    model = load(path)

    def python(query: str, x: pd.DataFrame, y: pd.DataFrame) -> Work:
        asked, rows = (model, x) if interface == "estimator" else (model.model_, Scaled(model.transform_features(x)))
        return lambda: QUERIES[query](asked.predict_distribution(rows), y)

    def command(query: str, x: pd.DataFrame, y: pd.DataFrame) -> Work:
        data = write_csv(path.with_suffix(".csv"), x)
        return partial(ddn, "predict", path, data, *OPTIONS[query], "-o", path.with_name("out.csv"))

    def signature(query: str, x: pd.DataFrame, y: pd.DataFrame) -> Work:
        truth = {"y": y.iloc[:, 0] if y.shape[1] == 1 else y}
        own = {
            "log_prob": truth,
            "cdf": truth,
            "quantile": {"levels": LEVELS},
            "sample": {"num_samples": DRAWS, "seed": 0},
        }
        inputs = {name: tf.constant(value) for name, value in (dict(x) | own.get(query, {})).items()}
        return lambda: served.signatures[query](**inputs)

    if interface == "SavedModel":
        model.export(path.with_suffix(""))
        served = tf.saved_model.load(str(path.with_suffix("")))
        return {query: partial(signature, query) for query in QUERIES if query in served.signatures}
    if interface == "command":
        return {query: partial(command, query) for query in OPTIONS}
    return {query: partial(python, query) for query in QUERIES}
