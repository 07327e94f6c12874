"""Repeats the paper's experiments: Figures 3, 4 and 5 and Tables 2 and 3."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from benchmarks import paper_report, trials
from benchmarks.networks import fit_network, validation_rows
from ddn_keras import metrics
from ddn_keras.datasets import TOYS, load_uci
from ddn_keras.models.paper import DEFAULTS

MODELS = ["mdn", "nfn", "jbcenn", "ddn"]
ABLATIONS = ["ddn-dense", "ddn-no-variational", "ddn-single-scale"]
# Three values a decade apart for each model. The losses differ in size, so beta does too.
BETAS = {"ddn": (0.01, 0.1, 1.0), "mdn": (1e-3, 0.01, 0.1), "nfn": (1e-3, 0.01, 0.1), "jbcenn": (1e-4, 1e-3, 0.01)}
NOISE_SHARE, NOISY_VARIANTS = 0.3, 100


class Experiments:
    def __init__(self, out: Path, quick: bool) -> None:
        self.out, self.quick = out, quick
        self.training: dict[str, Any] = {"max_steps": 50} if quick else {}

    def toy(self, task: str, model: str, trial: int) -> trials.Row:
        toy = TOYS[task]
        (x, y), (x_test, y_test) = (toy.sample(500, trial), toy.sample(200 if self.quick else 20_000, 1000 + trial))
        # One scale's cross-entropy is an eighth of the sum over eight, so its beta is too.
        options = {"beta": DEFAULTS[1]["beta"] / 8} if model == "ddn-single-scale" else {}
        fitted = fit_network(model, x, y, validation_rows(len(x), trial), trial, **options, **self.training)
        if trial == 0:
            curve = fitted.predict_distribution([[paper_report.TOY_X]]).pdf_grid(paper_report.TOY_GRID)[0]
            self._keep(f"curve_{task}_{model}", curve)
        dist = fitted.predict_distribution(x_test)
        sse = metrics.sse(dist, paper_report.TOY_GRID, toy.pdf_grid(x_test, paper_report.TOY_GRID))
        return {"sse": sse, "log_likelihood": metrics.log_likelihood(dist, y_test)}

    def table(self, table: str, model: str, noise: bool, trial: int) -> trials.Row:
        x, y, x_test, y_test = _split(table, trial)
        if noise:
            rng = np.random.default_rng(trial)
            x_test, y_test = (np.repeat(rows, 2 if self.quick else NOISY_VARIANTS, axis=0) for rows in (x_test, y_test))
            x, x_test = (
                (1 - NOISE_SHARE) * rows + NOISE_SHARE * rng.uniform(-1, 1, rows.shape) for rows in (x, x_test)
            )
        held, candidates = validation_rows(len(x), trial), []
        for beta in BETAS[model]:
            fitted = fit_network(model, x, y, held, trial, beta=beta, **self.training)
            error = metrics.calibration_error(fitted.predict_distribution(x), y)
            candidates.append((error, beta, fitted.predict_distribution(x_test)))
        _, beta, dist = min(candidates, key=lambda candidate: candidate[0])
        calibration = metrics.calibration_error(dist, y_test)
        return {"beta": beta, "calibration_error": calibration, "log_likelihood": metrics.log_likelihood(dist, y_test)}

    def pair(self, table: str, model: str, trial: int) -> trials.Row:
        x, y, x_test, y_test = _split(table, trial)
        fitted = fit_network(model, x, y, validation_rows(len(x), trial), trial, **self.training)
        dist = fitted.predict_distribution(x_test)
        if trial == 0:
            self._keep(f"map_{table}_{model}", dist[0].pdf_grid(paper_report.map_grid(table).reshape(-1, 2))[0])
            self._keep(f"map_{table}_observed", y_test[0])
        return {"log_likelihood": metrics.log_likelihood(dist, y_test)}

    def _keep(self, name: str, values: np.ndarray) -> None:
        (self.out / "paper_pictures").mkdir(exist_ok=True)
        pd.Series(values, name="value").round(12).to_csv(
            self.out / "paper_pictures" / f"{name}.csv", index=False, float_format="%.3g"
        )


def _split(table: str, trial: int) -> tuple[np.ndarray, ...]:
    """An 80/20 split, with the features standardised by the training rows."""
    data = load_uci(table)
    x, y = data.x.to_numpy(float), data.y.to_numpy(float)
    test, train = np.split(np.random.default_rng(trial).permutation(len(x)), [round(0.2 * len(x))])
    x = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
    return x[train], y[train], x[test], y[test]


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("--quick", action="store_true", help="one short trial of a few models, to check that it runs")
    parser.add_argument("--docs", type=Path, help="folder for the pictures and the tables (default: --out)")
    args = parser.parse_args()
    experiments, repeats = Experiments(args.out, args.quick), range(1 if args.quick else 10)
    has_tfp = keras.backend.backend() == "tensorflow"
    models = [model for model in MODELS if has_tfp or model not in ("mdn", "nfn")]
    toys = [{"task": t, "model": m, "trial": i} for m in models + ABLATIONS for t in ("m2u", "mng") for i in repeats]
    tables = [
        {"table": t, "model": m, "noise": noise, "trial": i}
        for m in models[::-1]
        for t in paper_report.TABLES
        for noise in (False, True)
        for i in repeats
    ]
    pairs = [
        {"table": t, "model": m, "trial": i}
        for m in models
        if m != "jbcenn"
        for t in ("energy", "music")
        for i in repeats
    ]
    only = args.only + (["model=mdn,ddn", "table=yacht,energy"] if args.quick else [])
    trials.run(args.out / "paper_tables.csv", tables, experiments.table, only)
    trials.run(args.out / "paper_toys.csv", toys, experiments.toy, only)
    trials.run(args.out / "paper_pairs.csv", pairs, experiments.pair, only)
    paper_report.write(args.out, args.docs or args.out)


if __name__ == "__main__":
    main()
