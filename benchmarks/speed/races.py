"""`DDNRegressor` against NGBoost and quantile-forest, on the same rows and in the same process."""

from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.contenders import Estimator
from benchmarks.peers import NGBoost, QuantileForest
from benchmarks.speed.meter import seconds
from benchmarks.speed.tables import LEVELS
from benchmarks.trials import Row
from benchmarks.uci import split_table

TABLES = ["concrete", "protein"]


def measure(table: str, folder: Path) -> list[Row]:
    x, y, x_test, _ = split_table(table, 0)
    ours = Estimator()
    ngboost = NGBoost()
    boosting = seconds(lambda: ngboost.fit(x, y, 0))
    fits = {"fast fit, compiling": Estimator("fast"), "standard fit, compiling": ours}
    fits |= {"standard fit, warm": ours} if len(x) < 5_000 else {}
    results = [(work, "NGBoost", seconds(lambda m=model: m.fit(x, y, 0)), boosting) for work, model in fits.items()]

    many = np.resize(x_test, (100_000, x.shape[1]))
    trees = ngboost.model.best_val_loss_itr + 1
    forest = QuantileForest().fit(x, y, 0).model
    warm = [seconds(lambda: ours.model.predict_distribution(many).quantile(LEVELS)) for _ in range(2)][1]
    work = "19 quantiles of 100,000 rows"
    results.append((work, "NGBoost", warm, seconds(lambda: ngboost.model.pred_dist(many, trees).ppf(LEVELS[:, None]))))
    results.append((work, "quantile-forest", warm, seconds(lambda: forest.predict(many, list(LEVELS)))))

    ours.model.export(folder / "race.onnx")
    session = onnxruntime.InferenceSession(folder / "race.onnx")
    row = {f"x{i}": np.array([value]) for i, value in enumerate(x_test[0])} | {"levels": LEVELS}
    own = [seconds(lambda: session.run(None, row), repeats) for repeats in (10, 1000)][1]
    boosted = seconds(lambda: ngboost.model.pred_dist(x_test[:1], trees), 10)
    results.append(("one row's mean and quantiles, ONNX", "NGBoost", own, boosted))
    return [dict(zip(["work", "peer", "seconds", "peer's seconds"], result, strict=True)) for result in results]
