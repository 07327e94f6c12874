"""Whole programs, from the start of their process to its end."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from benchmarks.speed.tables import make_table, write_csv
from benchmarks.trials import Row
from ddn_keras import zoo

REQUEST = (
    "import numpy as np; request = {{name: np.ones({rows}) for name in {names}}} | {{'levels': np.array([0.1, 0.9])}}"
)
SERVERS = {
    "ONNX": "import onnxruntime; onnxruntime.InferenceSession({path!r}).run(None, request)",
    "SavedModel": "import tensorflow as tf; m = tf.saved_model.load({path!r}); m.signatures['quantile'](**request)",
}
# The peak that the kernel reports for a child includes its parent's, so the child reads its own.
PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"


def run(code: str, *arguments: object) -> Row:
    start = time.perf_counter()
    command = [sys.executable, "-c", f"{PEAK}\n{code}", *map(str, arguments)]
    printed = subprocess.run(command, check=True, capture_output=True, env=os.environ | {"TF_XLA_FLAGS": ""}).stdout
    return {"seconds": time.perf_counter() - start, "GB": int(printed.split()[-1]) * 1024 / 1e9}


def serving(folder: Path) -> dict[str, Row]:
    zoo.load("concrete").export(folder / "concrete.onnx")
    paths = {"ONNX": folder / "concrete.onnx", "SavedModel": zoo.saved_model_path("concrete")}
    names = list(zoo.info("concrete")["features"])
    return {
        f"{server}, {rows:,} row(s)": run(
            f"{REQUEST.format(rows=rows, names=names)}\n{code.format(path=str(paths[server]))}"
        )
        for rows in (1, 1_000_000)
        for server, code in SERVERS.items()
    }


def command_fits(folder: Path) -> dict[str, Row]:
    results = {}
    for shape in ("8 columns", "16 targets"):
        x, y = make_table(shape, 2_000)
        arguments = ["fit", write_csv(folder / "fit.csv", x, y), *(f"--target={name}" for name in pd.DataFrame(y))]
        results[f"`ddn fit`, 2,000 rows, {y.shape[1]} target(s)"] = run(
            "from ddn_keras.cli import main; main()", *arguments, "-o", folder / "fit.keras"
        )
    return results


TASKS = {task.__name__: task for task in (serving, command_fits)}


def measure(task: str, folder: Path) -> list[Row]:
    return [{"work": work} | result for work, result in TASKS[task](folder).items()]
