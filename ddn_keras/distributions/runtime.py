"""Sets up the backend, and refuses in plain words the two settings in which nothing here can run."""

import os

import keras

BACKENDS = ("tensorflow", "jax")
# They halve XLA's time to compile for a CPU, and training runs as fast. A GPU, or an XLA without them, ignores them.
QUICK_COMPILING = "xla_cpu_disable_new_fusion_emitters,xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer"

if keras.backend.backend() == "tensorflow":  # it has no such setting for one function alone
    os.environ.setdefault("XLA_FLAGS", f"--xla_backend_extra_options={QUICK_COMPILING}")

_first_user: dict[str, int] = {}


def check_runtime() -> None:
    if keras.backend.backend() not in BACKENDS:
        raise RuntimeError(
            f"ddn-keras runs on the backends {' and '.join(BACKENDS)}, and Keras is using {keras.backend.backend()}. "
            "Set the environment variable KERAS_BACKEND to one of the two."
        )
    # A fork copies the backend's thread pools without their threads, so work given to them would wait for ever.
    if _first_user.setdefault("process", os.getpid()) != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had already used a model, which the backend does not survive. "
            'Start workers with `multiprocessing.get_context("spawn")`, or load the model after the fork.'
        )
