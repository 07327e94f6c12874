"""`build_ddn(n).fit(dataset, epochs=e)` and nothing else, for short and long fits, beside the default estimator."""

from functools import partial
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from benchmarks import suite, trials, uci
from benchmarks.contenders import Estimator, scores
from benchmarks.pages import DOCS, publish
from ddn_keras import build_ddn

EPOCHS = (50, 200, 1000)
ROWS = 1_000  # of training, at most, which caps the steps
BATCH_SIZE = 64


def numeric_tables(folder: Path) -> list[str]:
    """Those with one target, shuffled rows, and nothing but numbers."""
    tables = {name: suite.split_table(folder, name, suite.OFFICIAL) for name in suite.best_peers(folder).index}
    whole = {name: pd.concat(parts) for name, parts in tables.items()}
    return [name for name, table in whole.items() if table.select_dtypes("number").count().sum() == table.size]


def split(folder: Path, table: str) -> tuple[np.ndarray, ...]:
    if table in uci.TABLES:
        x, y, x_test, y_test = uci.split_table(table, 0)
    else:
        train, test = (part.to_numpy(float) for part in suite.split_table(folder, table, suite.OFFICIAL))
        x, y, x_test, y_test = train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]
    kept = np.random.default_rng(0).permutation(len(x))[:ROWS]
    return x[kept], y[kept], x_test, y_test


def measure(folder: Path, table: str) -> list[trials.Row]:
    """Epochs 0 stands for the estimator."""
    x, y, x_test, y_test = split(folder, table)
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x), seed=0).batch(BATCH_SIZE)
    results = [{"epochs": 0} | Estimator().fit(x, y, 0).scores(x_test, y_test)]
    model = build_ddn(x.shape[1], seed=0)
    model.adapt(dataset)
    model.build_optimizer()
    variables = model.variables + model.optimizer.variables
    untrained = [np.array(variable) for variable in variables]
    for epochs in EPOCHS:
        for variable, value in zip(variables, untrained, strict=True):  # a new model would compile again
            variable.assign(value)
        model.fit(dataset, epochs=epochs, verbose=0)
        results.append({"epochs": epochs} | scores(model.predict_distribution(x_test), y_test))
    keras.utils.clear_session()
    return [result | {"test_rows": len(y_test)} for result in results]


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    plan = [{"table": table} for table in [*uci.TABLES, *numeric_tables(args.folder)]]
    results = trials.run(args.out / "keras_fit.csv", plan, partial(measure, args.folder), args.only)
    nll, crps, coverage = (
        results.pivot_table(key, "table", "epochs", sort=False) for key in ("nll", "crps", "coverage")
    )
    columns = {f"coverage, {epochs:,}": coverage[epochs] for epochs in EPOCHS}
    columns |= {f"CRPS ratio, {epochs:,}": crps[epochs] / crps[0] for epochs in EPOCHS}
    columns["NLL lost by the longest"] = nll[EPOCHS[-1]] - nll[list(EPOCHS)].min(axis=1)
    table = pd.DataFrame(columns)
    table.loc["mean"] = [suite.geometric_mean(own) if "ratio" in name else own.mean() for name, own in table.items()]
    publish(DOCS / "accuracy.md", "keras", table.map("{:.2f}".format))


if __name__ == "__main__":
    main()
