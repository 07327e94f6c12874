"""Writes a model card for people from the one that `ddn_keras.zoo.info` returns."""

from pathlib import Path
from typing import Any

import pandas as pd


def write_card(name: str, card: dict[str, Any], path: Path) -> None:
    scores, provenance = {}, []
    for model, summary in ({k: v["scores"] for k, v in card["presets"].items()} | {"NGBoost": card["ngboost"]}).items():
        scores[model] = {"NLL": f"{summary['nll']:.3f}"}
        for target, own in summary["targets"].items():
            scores[model] |= {
                f"CRPS, {target}": f"{own['crps']:.4g}",
                f"90% coverage, {target}": f"{own['coverage_90']:.3f}",
            }
    for preset, entry in card["presets"].items():
        versions = ", ".join(f"{package} {number}" for package, number in entry["versions"].items())
        provenance.append(f"- `{preset}`: seed {entry['seed']}; trained on {entry['device']}; {versions}.")
    columns = pd.DataFrame(card["features"] | {f"**{k}** (target)": v for k, v in card["targets"].items()}).T
    doi = f" <https://doi.org/{card['doi']}>." if card["doi"] else ""
    sections = [
        f'# {card["title"]}\n\n`zoo.load("{name}")`. This page is written by `python -m zoo.train {name}`.',
        f"## Held-out scores\n\n{card['split']} With several targets, NGBoost's NLL is that of independent models.",
        pd.DataFrame(scores).to_markdown(disable_numparse=True),
        "## Caveats\n\n" + "\n".join(f"- {caveat}" for caveat in card["caveats"]),
        "## Columns\n\nIn the order that an array must have, with their ranges in training.",
        columns.fillna("as published").to_markdown(),
        "## Provenance\n\n" + "\n".join(provenance),
        f"Data: {card['credit']}; UCI Machine Learning Repository.{doi} Licence: {card['licence']}.",
    ]
    path.write_text("\n\n".join(sections) + "\n", "utf-8")
