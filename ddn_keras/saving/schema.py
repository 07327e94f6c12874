"""What a `.keras` file of ours holds, in the current format.

| where | what |
|---|---|
| `config.json` | the model's arguments, `format_version`, and an estimator's `attachment`, as JSON text |
| weights, `vars/notes` | `Notes`, as the bytes of their JSON |
| weights, `layers/CLASS/vars/N` | each layer of the graph, by its class and position, as Keras has them |
| weights, `layers/density_head/vars/NAME` | or `chain_head`: see `DensityHead.named_weights` |
| weights, `target_scaler/vars/0` | the scaling of the targets, in the paper's model and the baselines |

The fields of the dataclasses named here, and of `Encoding`, `Number`, `Category` and `Drift`, are the keys in the JSON.
"""

import json
from dataclasses import asdict, dataclass

import keras
import numpy as np

from ddn_keras.distributions.conformal import Calibration
from ddn_keras.layers.named_weights import Store

FORMAT_VERSION = 3


@dataclass
class Notes:
    """What a model has learned beside its weights. It is stored with them, so that `load_weights` restores it."""

    feature_names: tuple[str, ...] | None
    target_names: tuple[str, ...] | None
    calibration: Calibration | None

    @classmethod
    def from_json(cls, fields: dict) -> "Notes":
        features, targets = (fields[key] and tuple(fields[key]) for key in ("feature_names", "target_names"))
        return cls(features, targets, fields["calibration"] and Calibration(**fields["calibration"]))

    @staticmethod
    def are_in(store: Store) -> bool:
        return "notes" in store

    @classmethod
    def read(cls, store: Store) -> "Notes":
        return cls.from_json(json.loads(store["notes"].tobytes()))

    def write(self, store: Store) -> None:
        store["notes"] = np.frombuffer(json.dumps(asdict(self)).encode(), "uint8")


@dataclass
class Attachment:
    """What a `DDNRegressor` has beside its model: its arguments, `Encoding.to_json`, and `history_`."""

    parameters: dict
    encoding: dict
    history: dict
    censored: bool

    def to_text(self) -> str:
        return json.dumps(asdict(self), default=lambda value: value.tolist())


def check_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this release of ddn-keras reads formats "
            f"up to {FORMAT_VERSION}. Upgrade ddn-keras."
        )


def read_below(store: Store, path: str) -> list[np.ndarray]:
    """The numbered arrays at `path` under the layer that `store` stands at. Keras has no public way to them."""
    own_path = store._h5_entry_path  # type: ignore[attr-defined]
    entry = store.get(f"{own_path}/{path}".strip("/"))  # type: ignore[attr-defined]
    arrays = [entry[str(i)] for i in range(len(entry))]
    store.get(own_path)  # type: ignore[attr-defined]
    return arrays


def holds_optimizer_state(store: Store, optimizer: keras.Optimizer | None) -> bool:
    """Whether the file has more of it than an optimiser that has not been built could take."""
    if optimizer is None:
        return False
    return len(read_below(store, "optimizer")) > len(optimizer.variables)
