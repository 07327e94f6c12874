"""`DDNRegressor` against NGBoost and quantile-forest, on the same rows and in the same process."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.contenders import Estimator
from benchmarks.peers import NGBoost, QuantileForest
from benchmarks.speed.interfaces import LEVELS
from benchmarks.speed.meter import seconds
from benchmarks.trials import Row
from benchmarks.uci import split_table

SPLITS = {"concrete": 3, "energy": 3, "fish": 3, "protein": 1}


def measure(table: str, split: int, folder: Path) -> list[Row]:
    x, y, *test = split_table(table, split)

    def fit(model: Estimator | NGBoost) -> tuple[float, float]:
        return seconds(lambda: model.fit(x, y, split)), model.scores(*test)["nll"]

    standard, ngboost = Estimator(), NGBoost()
    fits = {"standard fit, compiling": fit(standard), "fast fit, compiling": fit(Estimator("fast"))}
    fits["fast fit, warm"] = fit(Estimator("fast"))
    peer_seconds, peer_nll = fit(ngboost)
    results = [(work, "NGBoost", own, peer_seconds, nll, peer_nll) for work, (own, nll) in fits.items()]
    if table in ("concrete", "protein"):
        results += [(*result, np.nan, np.nan) for result in predictions(standard, ngboost, x, y, *test, folder)]
    return [
        dict(zip(["work", "peer", "seconds", "peer's seconds", "NLL", "peer's NLL"], r, strict=True)) for r in results
    ]


def predictions(ours: Estimator, ngboost: NGBoost, x, y, x_test, y_test, folder: Path) -> list[tuple]:
    many, forest = np.resize(x_test, (100_000, x.shape[1])), QuantileForest().fit(x, y, 0).model
    trees = ngboost.model.best_val_loss_itr + 1
    cold, warm = (seconds(lambda: ours.model.predict_distribution(many).quantile(LEVELS)) for _ in range(2))
    boosted = seconds(lambda: ngboost.model.pred_dist(many, trees).ppf(LEVELS[:, None]))
    work = "19 quantiles of 100,000 rows"
    results = [
        (f"{work}, compiling", "NGBoost", cold, boosted),
        (f"{work}, warm", "NGBoost", warm, boosted),
        (f"{work}, warm", "quantile-forest", warm, seconds(lambda: forest.predict(many, list(LEVELS)))),
    ]
    ours.model.export(folder / "served")
    served = tf.saved_model.load(str(folder / "served"))
    row = {f"x{i}": tf.constant([value]) for i, value in enumerate(x_test[0])}
    boosted = seconds(lambda: ngboost.model.pred_dist(x_test[:1], trees), 10)
    for name, own in {
        "mean": {},
        "log_prob": {"y": tf.constant(y_test[:1])},
        "quantile": {"levels": tf.constant(LEVELS)},
    }.items():
        times = [seconds(lambda name=name, own=own: served.signatures[name](**row, **own), n) for n in (3, 200)]
        results.append((f"one row's {name} from the SavedModel, warm", "NGBoost", times[1], boosted))
    return results
