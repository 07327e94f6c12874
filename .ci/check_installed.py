"""Run outside the checkout: the installed package carries the whole zoo, and every model predicts."""

import sys
from pathlib import Path

import numpy as np

from ddn_keras import zoo

assert zoo.ROOT.is_relative_to(Path(sys.prefix)) and len(zoo.names()) == 10, zoo.ROOT
for name in zoo.names():
    card = zoo.info(name)
    row, y = ([[column["min"] for column in card[part].values()]] for part in ("features", "targets"))
    for preset in card["presets"]:
        model = zoo.load(name, preset)
        getattr(model, "model_", model).compile(jit_compile=False)  # quicker for one row
        assert np.isfinite(model.predict_distribution(row).log_prob(y)).all()
        assert (zoo.saved_model_path(name, preset) / "saved_model.pb").is_file()
print("The installed zoo loads and predicts.")
