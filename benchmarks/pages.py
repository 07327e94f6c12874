"""Puts tables made from results into the docs, so that each figure is written once."""

import re
from pathlib import Path

import pandas as pd

DOCS = Path(__file__).parents[1] / "docs"


def publish(page: Path, name: str, table: pd.DataFrame) -> None:
    """Prints `table`, and if `page` has the markers `<!-- name -->` and `<!-- end -->`, puts it between them."""
    text = table.fillna("").to_markdown(disable_numparse=True)
    print(f"\n{name}\n{text}")
    if page.exists():
        pattern = re.compile(f"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        page.write_text(pattern.sub(lambda match: f"{match[1]}{text}\n{match[2]}", page.read_text("utf-8")), "utf-8")


def mean_and_std(values: pd.Series) -> str:
    return f"{values.mean():.3f} ± {values.std():.3f}"
