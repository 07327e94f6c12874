"""The same query through each interface, on few rows and on many."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import tensorflow as tf

from benchmarks.speed.meter import seconds
from benchmarks.speed.tables import LEVELS, ddn, make_table, write_csv
from benchmarks.trials import Row
from ddn_keras import DDNRegressor
from ddn_keras.data.reader import Scaled

SIZES = {"8 columns": (1, 1_000, 100_000), "500 columns": (1, 1_000, 100_000), "3 targets": (1, 1_000)}
Work = Callable[[], object]


def measure(table: str, folder: Path) -> list[Row]:
    model = DDNRegressor(random_state=0, verbose=False).fit(*make_table(table, 1_000))
    path = folder / "model.keras"
    model.save(path)
    model.export(folder / "served")
    model.export(folder / "model.onnx")
    served = tf.saved_model.load(str(folder / "served"))
    session = onnxruntime.InferenceSession(folder / "model.onnx")

    def works(x: pd.DataFrame) -> dict[str, Work]:
        encoded = Scaled(model.transform_features(x))
        request = {name: np.ascontiguousarray(cells) for name, cells in x.items()} | {"levels": LEVELS}
        options = ["--quantiles", ",".join(map(str, LEVELS)), "-o", folder / "out.csv"]
        found = {
            "estimator": lambda: model.predict_distribution(x).marginal_quantiles(LEVELS),
            "Keras": lambda: model.model_.predict_distribution(encoded).marginal_quantiles(LEVELS),
            "command": partial(ddn, "predict", path, write_csv(folder / "rows.csv", x), *options),
            "SavedModel": lambda: served.signatures["quantile"](**request),
            "ONNX": lambda: session.run(None, request),
        }
        return found | ({"joint regions": lambda: model.predict_distribution(x).hdr(0.9)} if "targets" in table else {})

    results = []
    for rows in SIZES[table]:
        for name, work in works(make_table(table, rows, seed=1)[0]).items():
            if rows < 100_000 or name in ("estimator", "Keras"):  # the others have nothing left to compile
                work()
            results.append({"interface": name, "rows": rows, "seconds": seconds(work, 1 if rows > 1 else 3)})
    return results
