"""Trains the zoo's models from their recipes, scores them, and writes saved_models/ and the cards."""

import argparse
import json
import tomllib
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from benchmarks import trials
from benchmarks.networks import fit_network, validation_rows
from benchmarks.peers import NGBoost
from benchmarks.uci import test_rows
from ddn_keras import DDNRegressor, __version__, load, metrics, zoo
from ddn_keras.datasets import Table, load_uci
from zoo.cards import write_card

RECIPES = Path(__file__).parent
SPLITS = {
    "standard": "the first of the table's standard splits",
    "random": "a tenth of the rows, at random",
    "groups": "a fifth of the people, at random",
}


def read_recipe(name: str) -> dict[str, Any]:
    return tomllib.loads((RECIPES / name / "recipe.toml").read_text("utf-8"))


def held_out(name: str, table: Table) -> np.ndarray:
    recipe, rows = read_recipe(name), np.arange(len(table.x))
    if recipe["split"] == "standard":
        return np.isin(rows, test_rows(name)[0])
    units, share = (rows, 10) if recipe["split"] == "random" else (np.asarray(table.groups), 5)
    shuffled = np.random.default_rng(recipe["seed"]).permutation(np.unique(units))
    return np.isin(units, shuffled[: len(shuffled) // share])


def train(preset: str, recipe: dict[str, Any], x: pd.DataFrame, y: Any, groups: Any) -> Any:
    seed = recipe["seed"]
    if preset == "default":
        return DDNRegressor(recipe["quality"], random_state=seed).fit(x, y, groups=groups).set_params(warm_start=True)
    model = fit_network("ddn", x, y, validation_rows(len(x), seed), seed)
    model.compile()  # a fresh optimiser, which fine-tuning wants and the file need not hold
    return model


def ngboost_scores(name: str, table: Table, test: np.ndarray) -> dict[str, Any]:
    """One model a target, taken as independent. A missing feature is given the training median."""
    x, targets = table.x.fillna(table.x[~test].median()).to_numpy(float), pd.DataFrame(table.y)
    known = pd.read_csv(trials.RESULTS / "uci.csv").query(f"model == 'ngboost' and split == 0 and table == '{name}'")
    scores = {
        target: known.iloc[0]
        if len(known) and targets.shape[1] == 1
        else NGBoost().fit(x[~test], y[~test].to_numpy(), 0).scores(x[test], y[test].to_numpy())
        for target, y in targets.items()
    }
    each = {target: {"crps": one["crps"], "coverage_90": one["coverage"]} for target, one in scores.items()}
    return {"nll": sum(one["nll"] for one in scores.values()), "targets": each}


def compress(path: Path) -> None:
    """Keras stores a file's members as they are, and reads them deflated too."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def device() -> str:
    if keras.backend.backend() == "jax":
        import jax

        return f"{jax.devices()[0].device_kind}, JAX"
    return "GPU, TensorFlow" if keras.distribution.list_devices("gpu") else "CPU, TensorFlow"


def build(name: str, stages: list[str]) -> None:
    recipe, table = read_recipe(name), load_uci(name)
    test, folder = held_out(name, table), zoo.ROOT / name
    x, y, card_path = table.x[~test], table.y[~test], folder / "card.json"
    card = json.loads(card_path.read_text("utf-8")) if card_path.exists() else {"presets": {}}
    for preset in recipe["presets"]:
        path, entry = folder / preset / "model.keras", card["presets"].setdefault(preset, {})
        if "train" in stages:
            path.parent.mkdir(parents=True, exist_ok=True)
            train(preset, recipe, x, y, None if table.groups is None else table.groups[~test]).save(path)
            compress(path)
            versions = {"ddn-keras": __version__} | {name: version(name) for name in ("keras", keras.backend.backend())}
            entry |= {"seed": recipe["seed"], "device": device(), "versions": versions}
        if "publish" in stages:
            model = load(path)
            model.export(path.with_name("saved_model"))
            entry["scores"] = metrics.summary(model.predict_distribution(table.x[test]), table.y[test])
            entry["sha256"] = {file: zoo.checksum(path.with_name(file)) for file in ("model.keras", "saved_model")}
    if "publish" in stages:
        source = table.source

        def describe(frame: pd.DataFrame) -> dict[str, Any]:
            units = recipe["units"]
            return {c: {"unit": units.get(c), "min": float(v.min()), "max": float(v.max())} for c, v in frame.items()}

        card |= {"title": source.title, "credit": source.credit, "doi": source.doi, "licence": source.licence}
        card |= {"features": describe(x), "targets": describe(pd.DataFrame(y)), "caveats": recipe["caveats"]}
        card |= {"split": f"Trained on {len(x):,} rows. Held out: {test.sum():,} rows, {SPLITS[recipe['split']]}."}
        card["ngboost"] = card.get("ngboost") or ngboost_scores(name, table, test)  # it depends on the split alone
        write_card(name, card, RECIPES / name / "README.md")
    card_path.write_text(json.dumps(card, indent=1, ensure_ascii=False) + "\n", "utf-8")


def main() -> None:
    names = sorted(path.parent.name for path in RECIPES.glob("*/recipe.toml"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=names, help="default: all")
    parser.add_argument(
        "--stage", choices=["train", "publish"], help="`train` runs on JAX too; `publish` needs TensorFlow"
    )
    args = parser.parse_args()
    for name in args.names:
        build(name, [args.stage] if args.stage else ["train", "publish"])


if __name__ == "__main__":
    main()
