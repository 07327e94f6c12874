"""Times `DDNRegressor` beside NGBoost and quantile-forest, in one run. Run it on an idle machine."""

import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from benchmarks import trials
from benchmarks.contenders import Estimator
from benchmarks.pages import DOCS, publish
from benchmarks.peers import NGBoost, QuantileForest
from benchmarks.uci import split_table


def seconds(work: Callable[..., Any], *arguments: Any, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work(*arguments)
    return (time.perf_counter() - start) / repeats


def main() -> None:
    args, rows = trials.parser(__doc__).parse_args(), {}
    for table in ("fish", "concrete"):
        x, y, x_test, _ = split_table(table, 0)
        ours, ngboost = Estimator(), NGBoost()
        peer = seconds(ngboost.fit, x, y, 0)
        rows[f"{table}: standard fit, compiling"] = (seconds(ours.fit, x, y, 0), peer, "NGBoost")
        rows[f"{table}: standard fit, warm"] = (seconds(ours.fit, x, y, 0), peer, "NGBoost")
    rows["concrete: fast fit, compiling"] = (seconds(Estimator("fast").fit, x, y, 0), peer, "NGBoost")
    rows["concrete: fast fit, warm"] = (seconds(Estimator("fast").fit, x, y, 0), peer, "NGBoost")

    many, levels = np.resize(x_test, (100_000, x.shape[1])), np.arange(1, 20) / 20
    forest, trees = QuantileForest().fit(x, y, 0).model, ngboost.model.best_val_loss_itr + 1
    quantiles = seconds(lambda: ours.model.predict_distribution(many).quantile(levels))
    peers = {
        "NGBoost": lambda: ngboost.model.pred_dist(many, trees).ppf(levels[:, None]),
        "quantile-forest": lambda: forest.predict(many, list(levels)),
    }
    rows |= {
        f"19 quantiles of 100,000 rows, against {name}": (quantiles, seconds(work), name)
        for name, work in peers.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        ours.model.export(folder)
        served = tf.saved_model.load(folder)
        row = {f"x{i}": tf.constant([value]) for i, value in enumerate(x_test[0])}
        served.signatures["mean"](**row)
        one_row = seconds(lambda: served.signatures["mean"](**row), repeats=100)
    rows["one row's mean from the SavedModel"] = (
        one_row,
        seconds(ngboost.model.pred_dist, x_test[:1], trees, repeats=10),
        "NGBoost",
    )

    table = pd.DataFrame(rows, ["ours (s)", "peer (s)", "peer"]).T.infer_objects().rename_axis("work")
    table["ours / peer"] = table["ours (s)"] / table["peer (s)"]
    table.to_csv(args.out / "speed.csv", float_format="%.3g")
    publish(
        DOCS / "speed.md",
        "speed",
        table.map(lambda value: value if isinstance(value, str) else f"{value:.3g}"),
    )


if __name__ == "__main__":
    main()
