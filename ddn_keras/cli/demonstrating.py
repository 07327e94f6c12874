"""`ddn demo`."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from ddn_keras import datasets, plots
from ddn_keras.cli.fitting import print_scores, train
from ddn_keras.cli.holdout import Holdout
from ddn_keras.cli.opening import writing
from ddn_keras.datasets.ferry import ferry_journeys
from ddn_keras.distributions import Distribution
from ddn_keras.ensemble.training_set import Block
from ddn_keras.plots.axes import legend
from ddn_keras.tabular import DDNRegressor

ROWS = 2_000


def demo(name: str, output: Path, quality: str) -> None:
    with writing(output) as draft:
        model = DDNRegressor(quality, random_state=0)
        figure = Figure(figsize=(10 if name == "ferry" else 7, 4.2), layout="constrained")
        if name == "ferry":
            _show_ferry(model, figure)
        else:
            _show_table(name, model, figure)
        figure.savefig(draft, dpi=120)
    print(f"\nWrote {output}")


def _show_ferry(model: DDNRegressor, figure: Figure) -> None:
    print("Simulated journeys: drive to a ferry that leaves every 30 minutes, and either catch it or wait.\n")
    x, y = ferry_journeys(ROWS, seed=0)
    holdout = Holdout(Block(x, y.to_frame()), 0.2, 0)
    train(model, holdout)
    test = holdout.test
    _compare_with_gaussian(model.predict_distribution(test.X), test.y.to_numpy()[:, 0])

    close_call = pd.DataFrame({"minutes_to_spare": [16.0], "weather": ["dry"]})
    dist = model.predict_distribution(close_call)
    gaussian = stats.norm(dist.mean()[0], dist.std()[0])
    outcomes = ferry_journeys(20_000, seed=1, minutes_to_spare=16.0, weather="dry")[1]
    low, high = np.round(dist.mean()[0] + np.array([-5, 5]))
    print(f"\nLeaving with 16 minutes to spare, the mean journey takes {dist.mean()[0]:.0f} minutes.")
    print(f"The chance that it takes {low:.0f} to {high:.0f} minutes:")
    print(f"  the Gaussian says {gaussian.cdf(high) - gaussian.cdf(low):.0%}")
    print(f"  the model says {dist.prob(low, high)[0]:.0%}")
    print(f"  the truth is {outcomes.between(low, high).mean():.0%}")

    left, right = figure.subplots(1, 2)
    grid = np.linspace(15, 90, 400)
    left.hist(outcomes, grid[::5], density=True, color="0.85", label="what happens")
    left.plot(grid, dist.pdf_grid(grid)[0], "C0", label="the model")
    left.plot(grid, gaussian.pdf(grid), "C1--", label="a Gaussian of the same mean and spread")
    left.set(title="With 16 minutes to spare", xlabel=y.name, ylabel="density")
    legend(left, columns=2)
    spare = pd.Series(np.linspace(8, 30, 120), name="minutes_to_spare")
    plots.heat_map(model.predict_distribution(spare.to_frame().assign(weather="dry")), spare, ax=right)
    right.set_title("The model, for any start on a dry day")


def _compare_with_gaussian(dist: Distribution, y: np.ndarray) -> None:
    gaussian = stats.norm(dist.mean(), dist.std())
    region = dist.hdr(0.9)
    low, high = gaussian.interval(0.9)
    scores = {
        "model": [-dist.log_prob(y).mean(), region.length.mean(), region.contains(y).mean()],  # type: ignore[attr-defined]
        "Gaussian": [-gaussian.logpdf(y).mean(), np.mean(high - low), np.mean((low <= y) & (y <= high))],
    }
    rows = ["negative log-likelihood", "minutes that the 90% region spans", "share of journeys inside it"]
    print(f"\nOn {len(y)} held-out journeys, beside a Gaussian with the model's own mean and spread:")
    print(pd.DataFrame(scores, rows).round(2).to_string())


def _show_table(name: str, model: DDNRegressor, figure: Figure) -> None:
    holdout = Holdout(_example_rows(name), 0.2, 0)
    train(model, holdout)
    print_scores(model, holdout)
    x = holdout.test.X
    y = holdout.test.y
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
        plots.joint_map(model.predict_distribution(x[:1]), y.iloc[0], ax=ax)
    else:
        plots.densities(model.predict_distribution(x[:3]).marginal(0), y.iloc[:3, 0], ax=ax)


def _example_rows(name: str) -> Block:
    if name not in datasets.TOYS:
        table = datasets.load_uci(name)
        return Block(table.x, pd.DataFrame(table.y), groups=None if table.groups is None else np.asarray(table.groups))
    x, y = datasets.TOYS[name].sample(ROWS, seed=0)
    return Block(pd.DataFrame(x, columns=["x"]), pd.DataFrame(y, columns=["y"] if y.ndim == 1 else ["y0", "y1"]))
