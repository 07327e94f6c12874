"""Scores two further peers on the real tables: NGBoost, and RealMLP with a quantile loss (`pip install pytabkit`)."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import interpolate

from benchmarks import suite, trials

TRAINED_LEVELS = [0.005, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.995]


def encode(train: pd.DataFrame, test: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The 40 commonest levels one-hot, dates as a trend and their parts, and medians where a number is missing."""
    parts = []
    for name, column in pd.concat([train, test]).items():
        if column.dtype.kind == "M":
            parts += [(column - train[name].min()).dt.days, column.dt.weekday, column.dt.dayofyear, column.dt.hour]
        elif pd.api.types.is_numeric_dtype(column):
            parts += [column.fillna(train[name].median())] + [column.isna()] * bool(train[name].isna().any())
        else:
            parts += [column == level for level in train[name].value_counts().index[:40]]
    return np.split(np.column_stack(parts).astype(float), [len(train)])


def ngboost(x: np.ndarray, y: np.ndarray, held: np.ndarray, x_test: np.ndarray) -> np.ndarray:
    """Normal or log-normal, whichever has the lower CRPS on the `held` rows, which also stop it."""
    from ngboost import NGBRegressor

    scale = y.std()
    choices = [(lambda v: v / scale, lambda v: v * scale)]
    if y.min() >= 0:
        offset = np.quantile(y[y > 0], 0.1) * (y.min() == 0)
        choices.append((lambda v: np.log(v + offset), lambda v: np.maximum(np.exp(v) - offset, 0)))
    results = []
    for forward, back in choices:
        model = NGBRegressor(n_estimators=1500, learning_rate=0.04, random_state=0, verbose=False)
        model.fit(x[~held], forward(y[~held]), x[held], forward(y[held]), early_stopping_rounds=30)
        dist = model.pred_dist(np.vstack([x[held], x_test]), max_iter=model.best_val_loss_itr + 1)
        own, test = np.split(back(dist.dist.ppf(suite.LEVELS[:, None]).T), [held.sum()])
        results.append((suite.crps(own, y[held]), test))
    return min(results, key=lambda result: result[0])[1]


def realmlp(x: np.ndarray, y: np.ndarray, held: np.ndarray, x_test: np.ndarray) -> np.ndarray:
    """Its tuned defaults, ending on the epoch that was best on the `held` rows."""
    from pytabkit import RealMLP_TD_Regressor

    loss = f"multi_pinball({','.join(map(str, TRAINED_LEVELS))})"
    model = RealMLP_TD_Regressor(train_metric_name=loss, val_metric_name=loss, random_state=0, n_threads=1)
    model.fit(x[~held], y[~held], X_val=x[held], y_val=y[held])
    return interpolate.interp1d(TRAINED_LEVELS, np.sort(model.predict(x_test)))(suite.LEVELS)


PEERS = {"ngboost": ngboost, "realmlp": realmlp}


def measure(folder: Path, model: str, table: str) -> trials.Row:
    entry = suite.read_index(folder)[table]
    (target,) = entry["targets"]
    train, test = suite.split_table(folder, table, suite.OFFICIAL)
    x, x_test = encode(train.drop(columns=target), test.drop(columns=target))
    held = np.arange(len(x)) >= len(x) * 7 // 8
    quantiles = PEERS[model](x, train[target].to_numpy(float), held, x_test)
    quantiles = np.clip(quantiles, *suite.widened_range(train[target].to_numpy(float)))  # spares them a wild row
    return {"crps": suite.crps(quantiles, test[target].to_numpy(float))}


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    plan = [{"model": model, "table": table} for model in PEERS for table in suite.best_peers(args.folder).index]
    trials.run(args.out / "table_peers.csv", plan, partial(measure, args.folder), args.only)


if __name__ == "__main__":
    main()
