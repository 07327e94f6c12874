"""On a machine with a GPU: trains the zoo there, and checks the GPU's answers against the CPU's.

It runs on either backend. With JAX alone, run `python -m zoo.train --stage publish` afterwards on TensorFlow.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np

from ddn_keras import build_ddn, load, zoo
from ddn_keras.datasets import load_uci

LEVELS = [0.001, 0.05, 0.5, 0.95, 0.999]
SETTINGS = {
    "CPU": {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"},
    "GPU": {},
    "GPU without TF32": {"NVIDIA_TF32_OVERRIDE": "0", "JAX_DEFAULT_MATMUL_PRECISION": "highest"},
}
TOLERANCE = 0.02  # of a row's 90% interval


def measure(path: Path, rows: int) -> None:
    """In the setting that this process was started with."""
    table = load_uci("concrete")
    model = load(zoo.ROOT / "concrete" / "default" / "model.keras")  # it may have no checksum yet
    quantiles = model.predict_distribution(table.x).quantile(LEVELS)
    many = np.resize(table.x.to_numpy(), (rows, table.x.shape[1]))
    for _ in range(2):
        start = time.perf_counter()
        model.predict_distribution(many).quantile(LEVELS)
        seconds = time.perf_counter() - start
    mixed = build_ddn(table.x.shape[1], dtype="mixed_float16", seed=0)
    nll = mixed.fit(table.x, table.y, epochs=10, verbose=0).history["nll"]
    np.savez(path, quantiles=quantiles, seconds=seconds, nll=nll)


def check(rows: int, settings: dict[str, dict[str, str]]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = {}
        for name, variables in settings.items():
            command = [sys.executable, "-m", "zoo.gpu", "--rows", str(rows), "--measure", f"{folder}/result.npz"]
            subprocess.run(command, env=os.environ | variables, check=True)
            results[name] = dict(np.load(f"{folder}/result.npz"))
    reference = results["CPU"]["quantiles"]
    for name, result in results.items():
        error = np.max(np.abs(result["quantiles"] - reference) / (reference[:, 3:4] - reference[:, 1:2]))
        print(f"{name}: quantiles differ by {error:.1e} of an interval; {rows:,} rows take {result['seconds']:.1f} s")
        print(f"  NLL under mixed precision: {result['nll'][0]:.2f} to {result['nll'][-1]:.2f}")
        if not (error < TOLERANCE and result["nll"][-1] < result["nll"][0]):
            sys.exit(f"The check failed on {name}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(args.measure, args.rows)
        return
    if "gpu" not in " ".join(keras.distribution.list_devices()).lower():
        sys.exit("Keras finds no GPU.")
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    stage = ["--stage", "train"] if keras.backend.backend() == "jax" else []
    subprocess.run([sys.executable, "-m", "zoo.train", *stage], check=True)
    check(args.rows, SETTINGS)


if __name__ == "__main__":
    main()
