"""Run outside the checkout: the installed package trains, carries the whole zoo, and predicts from it."""

import sys
from pathlib import Path

import numpy as np

from ddn_keras import baselines, datasets, zoo

assert zoo.ROOT.is_relative_to(Path(sys.prefix)) and len(zoo.names()) == 10, zoo.ROOT
for name in zoo.names():
    for preset in zoo.info(name)["presets"]:
        assert (zoo.saved_model_path(name, preset) / "saved_model.pb").is_file()
mix = [[330, 60, 0, 185, 5, 980, 790, 28]]
assert 30 < zoo.load("concrete").predict(mix)[0] < 60

model = baselines.build_mdn(1, jit_compile=False)  # which imports TensorFlow Probability
assert np.isfinite(model.fit(*datasets.MNG().sample(32, 0), verbose=0).history["loss"]).all()
print(f"The installed package works on Python {sys.version.split()[0]}.")
