"""One self-contained HTML page of a model's scores and plots on held-out rows."""

import base64
import io
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ddn_keras import metrics, plots

IMPORTANCE_ROWS = 2_000
STYLE = """body{font:16px/1.5 system-ui,sans-serif;max-width:62rem;margin:2rem auto;padding:0 1rem;color:#222}
table{border-collapse:collapse}td,th{padding:.3rem .9rem;border-bottom:1px solid #ddd;text-align:right}
th:first-child{text-align:left}section{display:grid;grid-template-columns:repeat(auto-fill,minmax(19rem,1fr));gap:1rem}
figure{margin:0}img{width:100%}figcaption,small{color:#555;font-size:.85rem}"""


def render(model: Any, x: pd.DataFrame, y: pd.DataFrame, title: str, weights: pd.Series | None = None) -> str:
    dist = model.predict_distribution(x)
    summary = metrics.summary(dist, y, weights)
    table = pd.DataFrame(summary["targets"]).T.set_axis(["CRPS", "90% intervals cover", "calibration error"], axis=1)
    parts = [
        f"<h1>{escape(title)}</h1><p>{len(x):,} rows. Negative log-likelihood: <b>{summary['nll']:.3f}</b> a row.</p>",
        table.to_html(formatters=["{:.4g}".format, "{:.1%}".format, "{:.3f}".format], border=0, escape=True),
        "<p><small>Lower is better, except that coverage should be near 90%. CRPS is in the target's units. On this "
        f"many rows a perfect model's calibration error is about {metrics.calibration_floor(len(x)):.3f}. "
        "Rows that the model was trained on flatter it.</small></p>",
    ]
    for j, (name, values) in enumerate(y.items()):
        one, observed = dist.marginal(j), values.to_numpy()
        rows = np.unique(np.argsort(one.mean())[(np.array([0.1, 0.5, 0.9]) * len(x)).astype(int)])
        labels = [f"row {x.index[row]}" for row in rows]
        parts += [
            f"<h2>{escape(str(name))}</h2><section>",
            _figure(
                partial(plots.densities, one[rows], observed[rows], labels=labels),
                "A low, a typical and a high prediction.",
            ),
            _figure(
                partial(plots.pit_histogram, one, observed),
                "Flat is calibrated. A U is overconfident; a hump is too cautious.",
            ),
            _figure(
                partial(plots.calibration_curve, one, observed), "A calibrated model stays mostly within the band."
            ),
            "</section>",
        ]
    parts.append("<h2>The model</h2><section>")
    some = np.random.default_rng(0).permutation(len(x))[:IMPORTANCE_ROWS]
    parts.append(_figure(partial(plots.importance, model, x.iloc[some], y.iloc[some]), "Which columns it relies on."))
    if dist.num_targets == 2:
        parts.append(_figure(partial(plots.joint_map, dist[0], y.iloc[0]), "The first row's joint density."))
    if hasattr(model, "history_"):
        parts.append(_figure(partial(plots.history, model), "Training. Each kind of network keeps its best point."))
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title><style>{STYLE}</style>'
    return "\n".join([head, '<meta name="viewport" content="width=device-width">', *parts, "</section></html>"])


def _figure(draw: Callable[..., Any], caption: str) -> str:
    figure, png = Figure(figsize=(4.8, 3.8), layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(png, format="png", dpi=120)
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
