"""Times the 1024-bin paper model against the same network made of stock Keras layers."""

import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import pandas as pd

from benchmarks import trials
from benchmarks.pages import DOCS, publish
from benchmarks.stock import stock_loss, stock_twin
from ddn_keras import build_ddn

ROWS = 8192


def rows_per_second(work: Callable[[], Any]) -> float:
    """The best of two, after one run that compiles."""
    work()
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return ROWS / min(seconds)


def measure(model: keras.Model, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    return {
        "train": rows_per_second(lambda: model.fit(x, y, batch_size=64, verbose=0)),
        "predict": 4 * rows_per_second(lambda: model.predict(np.tile(x, (4, 1)), batch_size=256, verbose=0)),
    }


def main() -> None:
    args = trials.parser(__doc__).parse_args()
    rng = np.random.default_rng(0)
    x, bins = rng.normal(size=(ROWS, 8)), rng.integers(1024, size=ROWS)
    model = build_ddn(8, preset="paper")
    rows = {"ddn-keras": measure(model, x, bins)}
    twin = stock_twin(model, repeat_edges=False)
    twin.compile(model.default_optimizer(None), stock_loss)  # on TensorFlow, Keras cannot give bilinear resizing to XLA
    rows["stock layers"] = measure(twin, x, bins)
    table = pd.DataFrame(rows).T.rename_axis("rows a second")
    table.loc["ratio"] = table.iloc[0] / table.iloc[1]
    table.round(1).to_csv(args.out / f"layers_{keras.backend.backend()}.csv")
    publish(DOCS / "speed.md", f"layers-{keras.backend.backend()}", table.map("{:,.1f}".format))


if __name__ == "__main__":
    main()
