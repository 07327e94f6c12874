import gc
import os
import subprocess
import sys
import textwrap
from collections import Counter
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from typer.testing import CliRunner

from ddn_keras import DDNRegressor
from ddn_keras.cli import app
from ddn_keras.distributions import runner, runtime
from ddn_keras.distributions.runner import compile_function
from ddn_keras.ensemble import recipes

# Compiling and tracing take most of the time here, so both are made as cheap as can be.
os.environ["XLA_FLAGS"] = (
    f"--xla_backend_extra_options={runtime.QUICK_COMPILING} --xla_backend_optimization_level=1 "
    "--xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1"
)
keras.config.disable_traceback_filtering()
gc.freeze()
gc.set_threshold(100_000)

EAGER_CALLS = 3
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
needs_tensorflow = pytest.mark.skipif(not ON_TENSORFLOW, reason="needs the TensorFlow backend")
needs_data = pytest.mark.skipif(
    not os.environ.get("DDN_KERAS_DATA"), reason="DDN_KERAS_DATA does not name a folder of UCI tables"
)
# Compiling a fit takes far longer than running it, and is needed once for each number of features.
# So the estimator's tests use three features where they can, and those that do run in one worker.
plain_group = pytest.mark.xdist_group("plain")


def pytest_addoption(parser):
    parser.addoption("--release", action="store_true", help="also run the slow checks that a release needs")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("release") and not config.getoption("--release"):
            item.add_marker(pytest.mark.skip(reason="run with --release"))


def fast(**options):
    return DDNRegressor("fast", **{"random_state": 0, "verbose": False} | options)


def plain_table(n=300, seed=0):
    """The true density scores -0.215."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 3))
    return x, x[:, 0] + 0.3 * rng.normal(size=n)


def padded(x):
    """One feature, and two that say nothing."""
    return np.column_stack([x, np.random.default_rng(len(x)).random((len(x), 2))])


def share_inside(intervals, y, weights=None):
    return np.average((intervals[:, 0] <= y) & (y <= intervals[:, 1]), weights=weights)


def ddn(*arguments, input=None):
    """Runs the command in this process. Its notes are in `ddn.notes` afterwards."""
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], input, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    ddn.notes = result.stderr
    return result.stdout


@pytest.fixture(autouse=True, scope="session")
def no_compilation_cache():
    """The command would otherwise keep one in the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TF_XLA_FLAGS", "")
        yield


@pytest.fixture(autouse=True, scope="session")
def quick_first_calls():
    """Most functions here run once, on a few rows: optimising or even tracing their graphs would take longer."""
    if not ON_TENSORFLOW:
        yield
        return
    import tensorflow as tf

    def compile_if_asked(function, jit_compile):
        if jit_compile:
            return compile_function(function, True)
        traced = compile_function(function, False)
        calls = Counter()

        def call(state, *arrays):
            shapes = tuple(array.shape for array in keras.tree.flatten(arrays))
            calls[shapes] += 1
            if calls[shapes] > EAGER_CALLS:
                return traced(state, *arrays)
            return function(state, *keras.tree.map_structure(tf.constant, arrays))

        return call

    tf.debugging.disable_traceback_filtering()
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "compile_function", compile_if_asked)
        yield


@pytest.fixture(autouse=True, scope="session")
def shallow_networks():
    """With one decoder block and one scale, a fit compiles in two thirds of the time. A release tests the real ones."""
    plan = recipes.SMALL_PLANS["fast"]
    shallow = {"filters": (), "num_scales": 1}
    teachers = replace(plan.teachers, network=shallow | {"num_bins": 64, "hidden_units": 32})
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(recipes.SMALL_PLANS, "fast", recipes.Plan(teachers, (), replace(plan.student, network=shallow)))
        yield


@pytest.fixture(scope="session")
def plain():
    return fast().fit(*plain_table())


def run_python(code, cwd, **environment):
    """Runs `code` in a new process, and returns what it printed."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | environment
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout
