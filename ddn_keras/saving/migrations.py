"""Reads formats 1 and 2 as the current one. They differ only in that 1 has no `periodic_features`.

Their models are a special case of today's: no curves, no tilt, free tails, and no widening for odd rows.
"""

import json
from collections.abc import Sequence

import keras
import numpy as np

from ddn_keras.data.columns import ENOUGH_ROWS
from ddn_keras.layers import ChainHead, DensityHead, FeatureCurves, MemberDense
from ddn_keras.layers.named_weights import Store
from ddn_keras.saving import schema


def upgrade_config(config: dict) -> tuple[dict, schema.Notes | None]:
    """The constructor's arguments and `attachment`. Also the notes, if the format kept them here."""
    config = dict(config)
    version = config.pop("format_version")
    schema.check_format(version)
    if version == schema.FORMAT_VERSION:
        return config, None
    notes = {key: config.pop(key) for key in ("feature_names", "target_names")} | {"calibration": None}
    if "members" in config:
        config |= {"feature_curves": False, "holdout": 0.0}
    if config["attachment"]:
        old = json.loads(config["attachment"])
        encoding = {
            "columns": list(map(_upgrade_column, old["columns"])),
            "by_name": old["named"],
            "drift": None,
            "exposure": None,
        }
        config["attachment"] = schema.Attachment(old["parameters"], encoding, old["history"], False).to_text()
        if calibration := old["calibration"]:
            notes["calibration"] = calibration | {"weights": [1.0] * len(calibration["levels"])}
    return config, schema.Notes.from_json(notes)


def upgrade_compile_config(config: dict) -> dict:
    return {key: value for key, value in config.items() if key != "optimizer_built"}


def upgrade_weights(head: DensityHead | None, layers: Sequence[keras.Layer], store: Store) -> None:
    """Fills `head` from where its parts were. Keras then finds the other layers where they still are."""
    if head is None:
        return
    depth = sum(isinstance(layer, MemberDense) for layer in layers)
    if isinstance(head, ChainHead):
        home = "parts"
        blocks = "parts/container"
        paths = {"grid": "parts/member_dense", "regression": "parts/member_dense_1"}
        paths |= {f"conditioner_{i}": _nth("parts/container_1/member_dense", i) for i in range(2)}
    else:
        home = blocks = "layers"
        paths = {"grid": _nth("layers/member_dense", depth)}
    parts = [(head.parts[name], path) for name, path in paths.items()]
    parts += [(head.parts["bottleneck"], f"{home}/variational_bottleneck"), (head.target_links.scaler, "target_scaler")]
    parts += [
        (block, _nth(f"{blocks}/upsample_conv_block1d", i)) for i, block in enumerate(head.parts["decoder"].blocks)
    ]
    for part, path in parts:
        for weight, value in zip(
            sorted(part.weights, key=lambda weight: weight.name == "beta"), schema.read_below(store, path), strict=True
        ):
            weight.assign(value)
    warps, _, steps = schema.read_below(store, "target_links")
    head.target_links.warps.assign(warps)
    head.target_links.steps.assign(steps)
    head.target_links.set_supports(head.supports)
    head.member_logits.assign(store["0"])
    head.log_widening.assign(store["1"])
    head.tilt.assign(np.zeros(head.tilt.shape, "float32"))
    for layer in layers:
        if layer is head or isinstance(layer, FeatureCurves):
            _skip_next_load(layer)


def _upgrade_column(column: dict) -> dict:
    if "levels" in column:
        return column | {"rare_rows": 0}
    return column | {"missing_rows": ENOUGH_ROWS * column["flags_missing"], "seen": None}


def _nth(path: str, number: int) -> str:
    return f"{path}_{number}" if number else path


def _skip_next_load(layer: keras.Layer) -> None:
    layer.load_own_variables = lambda store: layer.__dict__.pop("load_own_variables")
