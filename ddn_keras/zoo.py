"""Pretrained models for the UCI tables. They ship with the package, so nothing is downloaded."""

import hashlib
import json
from pathlib import Path
from typing import Any

from ddn_keras import loading
from ddn_keras.models import DensityModel
from ddn_keras.tabular import DDNRegressor

_PACKAGE = Path(__file__).parent
ROOT = _PACKAGE / "saved_models" if (_PACKAGE / "saved_models").is_dir() else _PACKAGE.parent / "saved_models"


def names() -> list[str]:
    return sorted(card.parent.name for card in ROOT.glob("*/card.json"))


def info(name: str) -> dict[str, Any]:
    """The model card: columns, split, credit and caveats, and under `"presets"` each model's scores."""
    if name not in names():
        raise ValueError(f"The zoo has no model {name!r}. It has: {', '.join(names())}.")
    return json.loads((ROOT / name / "card.json").read_text("utf-8"))


def load(name: str, preset: str = "default") -> DDNRegressor | DensityModel:
    """A `DDNRegressor`, or for `preset="paper"` a Keras model. Calling `fit` on either fine-tunes it."""
    return loading.load(_verified(name, preset, "model.keras"))


def saved_model_path(name: str, preset: str = "default") -> Path:
    """The folder of the same model as a TensorFlow SavedModel."""
    return _verified(name, preset, "saved_model")


def checksum(path: Path) -> str:
    """The SHA-256 of a file, or of a folder's files in order."""
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _verified(name: str, preset: str, entry: str) -> Path:
    presets = info(name)["presets"]
    if preset not in presets:
        raise ValueError(f"The zoo has no preset {preset!r} for {name}. It has: {', '.join(presets)}.")
    path = ROOT / name / preset / entry
    if not path.exists() or checksum(path) != presets[preset]["sha256"][entry]:
        raise ValueError(f"{path} is missing or damaged: it does not match its checksum. Reinstall ddn-keras.")
    return path
