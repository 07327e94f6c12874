"""Pieces of HTML. All text that passes through here is escaped."""

import base64
import io
from collections.abc import Callable, Iterable
from html import escape

import pandas as pd
from matplotlib.figure import Figure

STYLE = """
body{font:16px/1.5 system-ui,sans-serif;max-width:62rem;margin:2rem auto;padding:0 1rem;color:#222;background:#fff}
h1{font-size:1.6rem}h1,h2,li,p{overflow-wrap:anywhere}h2{margin-top:2.2rem}h3{margin-bottom:0}
ul{list-style:none;padding:0}li{margin:.4rem 0;padding:.5rem .8rem;border-left:.35rem solid}
.good{border-color:#2e7d32;background:#f0f8f0}.bad{border-color:#c62828;background:#fdf1f0}
.table{overflow-x:auto}table{border-collapse:collapse;font-size:.92rem;font-variant-numeric:tabular-nums}
td,th{padding:.3rem .6rem;border-bottom:1px solid #ddd;text-align:right}td{white-space:nowrap}
th:first-child{text-align:left}tbody th{font-weight:400;min-width:6rem}
section{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(19rem,100%),1fr));gap:1rem;margin-top:1rem}
figure{margin:0}img{width:100%}figcaption,.note{color:#555;font-size:.88rem}
"""


def page(title: str, parts: Iterable[str]) -> str:
    head = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    return "\n".join([head, tag("title", title), f"<style>{STYLE}</style>", tag("h1", title), *parts, "</html>"])


def tag(name: str, text: object, kind: str = "") -> str:
    return f'<{name} class="{kind}">{escape(str(text))}</{name}>' if kind else f"<{name}>{escape(str(text))}</{name}>"


def table(cells: pd.DataFrame) -> str:
    return f'<div class="table">{cells.to_html(border=0, escape=True)}</div>'


def figures(*captioned: tuple[Callable[..., object], str]) -> str:
    return "<section>" + "".join(_figure(draw, caption) for draw, caption in captioned) + "</section>"


def _figure(draw: Callable[..., object], caption: str) -> str:
    figure = Figure(figsize=(4.8, 4.2), layout="constrained")
    draw(ax=figure.subplots())
    png = io.BytesIO()
    figure.savefig(png, bbox_inches="tight", format="png", dpi=120)
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return f'<figure><img src="{source}" alt="{escape(caption)}">{tag("figcaption", caption)}</figure>'
