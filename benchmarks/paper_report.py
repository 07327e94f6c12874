"""Draws the paper's tables and figures from the per-trial results."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.pages import mean_and_std, publish
from ddn_keras.datasets import TOYS, UCI_TABLES
from ddn_keras.metrics import calibration_floor

TABLES = ["yacht", "boston", "concrete", "fish"]
TOY_X, TOY_GRID = 0.5, np.linspace(-7, 7, 256)
MAP_AXES = {
    "energy": {"heating load": (0, 50), "cooling load": (5, 55)},
    "music": {"latitude": (-45, 65), "longitude": (-110, 170)},
}
MAP_SIDE = 80
NAMES = {"mdn": "MDN", "nfn": "NFN", "jbcenn": "JBCENN", "ddn": "DDN"}
ABLATED = {
    "ddn-dense": "dense estimator",
    "ddn-no-variational": "no variational layer",
    "ddn-single-scale": "single scale",
}

# The paper's Tables 2 and 3: MDN, NFN, JBCENN and DDN, for each table clean and then noisy.
PUBLISHED = {
    "calibration_error": """
        1.131±0.472 1.229±0.886 0.549±0.395 0.377±0.328    0.806±0.297 0.424±0.445 0.550±0.449 0.168±0.082
        1.163±0.658 0.858±0.838 0.511±0.243 0.332±0.266    1.443±0.476 0.543±0.390 0.676±0.249 0.240±0.281
        0.616±0.324 0.422±0.299 0.302±0.144 0.106±0.091    0.562±0.173 0.452±0.227 0.295±0.132 0.136±0.117
        0.612±0.280 0.550±0.421 0.515±0.466 0.223±0.126    0.602±0.261 0.500±0.273 0.331±0.257 0.164±0.127""",
    "log_likelihood": """
        -0.718±0.592 -0.155±0.265 -8.431±0.438 -2.051±0.801    -4.037±0.529 -1.993±0.281 -12.634±1.105 -2.108±0.169
        -3.762±0.697 -2.677±0.276 -9.292±0.610 -2.550±0.185    -4.425±0.613 -3.057±0.409 -7.547±0.500 -2.686±0.124
        -3.376±0.285 -3.119±0.140 -4.256±0.017 -3.246±0.090    -4.137±0.191 -3.714±0.070 -4.259±0.013 -3.639±0.065
        -2.049±0.185 -1.467±0.134 -2.361±0.129 -1.347±0.081    -2.122±0.278 -1.531±0.134 -2.427±0.245 -1.372±0.060""",
}


def map_grid(table: str) -> np.ndarray:
    axes = (np.linspace(*ends, MAP_SIDE) for ends in MAP_AXES[table].values())
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)


def comparison(results: pd.DataFrame, score: str) -> pd.DataFrame:
    """Ours, with the paper's in brackets."""
    published = np.reshape(PUBLISHED[score].split(), (len(TABLES), 2, len(NAMES)))
    rows = {}
    for (table, noise), trials in results.groupby(["table", "noise"], sort=False):
        theirs = dict(zip(NAMES, published[TABLES.index(table), int(noise)], strict=True))
        ours = trials.groupby("model")[score]
        row = {NAMES[m]: f"{mean_and_std(ours.get_group(m))} ({theirs[m]})" for m in NAMES if m in ours.groups}
        if "ddn" in ours.groups:
            mean, std = map(float, theirs["ddn"].split("±"))
            shortfall = (ours.mean()["ddn"] - mean) * (1 if score == "calibration_error" else -1)
            row["DDN within 1 sd, or better"] = "yes" if shortfall <= std else "**no**"
        if score == "calibration_error":
            row["floor"] = f"{calibration_floor(round(0.2 * UCI_TABLES[table].num_rows)):.3f}"
        rows[table + (", noisy" if noise else "")] = row
    return pd.DataFrame(rows).T


def draw_curves(results: Path, panels: dict[str, list[str]], path: Path) -> None:
    figure = Figure(figsize=(3.4 * len(panels), 5.2), layout="constrained")
    for task, row in zip(("m2u", "mng"), figure.subplots(2, len(panels), sharex=True, sharey="row"), strict=True):
        for (title, models), axes in zip(panels.items(), row, strict=True):
            axes.fill_between(TOY_GRID, TOYS[task].pdf_grid([TOY_X], TOY_GRID)[0], color="0.85", label="truth")
            for model in models:
                for file in results.glob(f"paper_pictures/curve_{task}_{model}.csv"):
                    color = "C0" if model == "ddn" else "C1"
                    axes.plot(TOY_GRID, pd.read_csv(file), color, lw=1.1, label=(NAMES | ABLATED)[model])
            axes.set(title=f"{task.upper()}: {title}", xlabel="y", ylabel=f"density at x = {TOY_X}")
            axes.label_outer()
            axes.legend(fontsize=7, loc="upper right")
    figure.savefig(path, dpi=90)


def draw_maps(results: Path, path: Path) -> None:
    figure = Figure(figsize=(10.5, 6.2), layout="constrained")
    for (table, labels), row in zip(MAP_AXES.items(), figure.subplots(2, 3), strict=True):
        for model, axes in zip(("mdn", "nfn", "ddn"), row, strict=True):
            for file in results.glob(f"paper_pictures/map_{table}_{model}.csv"):
                log_density = np.log10(pd.read_csv(file).to_numpy().reshape(MAP_SIDE, MAP_SIDE) + 1e-12)
                top = 0 if table == "energy" else -2
                mesh = axes.pcolormesh(
                    *np.moveaxis(map_grid(table), -1, 0), log_density, vmin=top - 5, vmax=top, cmap="Blues"
                )
                axes.plot(*pd.read_csv(file.with_name(f"map_{table}_observed.csv")).value, "r+", label="observed")
                axes.set(title=f"{table}: {NAMES[model]}", xlabel=list(labels)[0], ylabel=list(labels)[1])
                if model == "ddn":
                    axes.legend(fontsize=8)
                    figure.colorbar(mesh, ax=axes, label="log10 density")
    figure.savefig(path, dpi=90)


def write(results: Path, docs: Path) -> None:
    page, images = docs / "paper.md", docs / "images"
    images.mkdir(parents=True, exist_ok=True)
    for file in results.glob("paper_tables.csv"):
        for score in PUBLISHED:
            publish(page, score, comparison(pd.read_csv(file), score))
    for name, index, score in [("toys", "task", "sse"), ("pairs", "table", "log_likelihood")]:
        for file in results.glob(f"paper_{name}.csv"):
            table = pd.read_csv(file).pivot_table(score, "model", index, mean_and_std)
            publish(page, name, table.reindex([m for m in NAMES | ABLATED if m in table.index]).rename(NAMES | ABLATED))
    draw_curves(results, {title: [model, "ddn"] for model, title in ABLATED.items()}, images / "paper_figure3.png")
    draw_curves(results, {title: [model] for model, title in NAMES.items()}, images / "paper_figure4.png")
    draw_maps(results, images / "paper_figure5.png")
