"""Times the 1024-bin paper model against the same network made of stock Keras layers."""

import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import pandas as pd

from benchmarks import trials
from benchmarks.stock import stock_loss, stock_twin
from ddn_keras import build_ddn

ROWS = 2048


def rows_per_second(work: Callable[[], Any]) -> float:
    """The best of three, after one run that compiles. Zero if it cannot be compiled."""
    try:
        work()
    except Exception as error:
        print(f"Skipped: {type(error).__name__}: {str(error).strip().splitlines()[-1][:100]}")
        return 0.0
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return ROWS / min(seconds)


def measure(model: keras.Model, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    return {
        "train": rows_per_second(lambda: model.fit(x, y, batch_size=64, verbose=0)),
        "predict": rows_per_second(lambda: model.predict(x, batch_size=256, verbose=0)),
    }


def main() -> None:
    args = trials.parser(__doc__).parse_args()
    rng = np.random.default_rng(0)
    x, bins = rng.normal(size=(ROWS, 8)), rng.integers(1024, size=ROWS)
    model = build_ddn(8, preset="paper")
    rows = {"ddn-keras": measure(model, x, bins)}
    for jit_compile in (False, True) if keras.backend.backend() == "tensorflow" else (True,):
        twin = stock_twin(model, repeat_edges=False)
        twin.compile(model.default_optimizer(None), stock_loss, jit_compile=jit_compile)
        rows[f"stock layers, jit_compile={jit_compile}"] = measure(twin, x, bins)
    table = pd.DataFrame(rows).T.rename_axis("rows a second")
    table.loc["ratio to the faster stock"] = table.iloc[0] / table.iloc[1:].max()
    table.round(1).to_csv(args.out / f"layers_{keras.backend.backend()}.csv")
    print(table.round(1).to_markdown())


if __name__ == "__main__":
    main()
