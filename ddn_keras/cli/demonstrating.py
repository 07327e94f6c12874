"""`ddn demo`."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ddn_keras import datasets, plots
from ddn_keras.cli.fitting import print_scores, train
from ddn_keras.cli.holdout import Holdout
from ddn_keras.cli.opening import writing
from ddn_keras.ensemble.training_set import Block
from ddn_keras.tabular import DDNRegressor


def demo(name: str, output: Path, quality: str) -> None:
    if name in datasets.TOYS:
        features, values = datasets.TOYS[name].sample(2000, seed=0)
        x, y, extras = pd.DataFrame(features, columns=["x"]), pd.DataFrame(values).add_prefix("y"), {}
        y = y.rename(columns={"y0": "y"}) if values.ndim == 1 else y
    else:
        table = datasets.load_uci(name)
        x, y, extras = (
            table.x,
            pd.DataFrame(table.y),
            {} if table.groups is None else {"groups": np.asarray(table.groups)},
        )
    with writing(output) as draft:
        model = DDNRegressor(quality, random_state=0)
        holdout = Holdout(Block(x, y, **extras), 0.2, 0)
        train(model, holdout)
        print_scores(model, holdout)
        test = np.flatnonzero(holdout.held)
        figure = Figure(figsize=(7, 4), layout="constrained")
        ax = figure.subplots()
        if name in datasets.TOYS and y.shape[1] == 1:
            shown = pd.DataFrame({"x": [-0.8, 0.8]})
            plots.densities(model.predict_distribution(shown), labels=[f"x = {v}" for v in shown.x], ax=ax)
            grid = np.linspace(*ax.get_xlim(), 400)
            truth = datasets.TOYS[name].pdf_grid(shown, grid)
            ax.plot(grid, truth.T, "k--", lw=0.8)
            ax.set_ylim(top=max(1.05 * truth.max(), ax.get_ylim()[1]))
            ax.set_title(f"{name.upper()}: predicted densities, and dashed the true ones")
        elif y.shape[1] == 2:
            plots.joint_map(model.predict_distribution(x.iloc[test[:1]]), y.iloc[test[0]], ax=ax)
        else:
            plots.densities(model.predict_distribution(x.iloc[test[:3]]).marginal(0), y.iloc[test[:3], 0], ax=ax)
        figure.savefig(draft, dpi=120)
    print(f"\nWrote {output}")
