import os
import subprocess
import sys
import textwrap
from pathlib import Path

import keras
import pytest

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
needs_tensorflow = pytest.mark.skipif(not ON_TENSORFLOW, reason="needs the TensorFlow backend")
needs_data = pytest.mark.skipif(
    not os.environ.get("DDN_KERAS_DATA"), reason="DDN_KERAS_DATA does not name a folder of UCI tables"
)


def run_python(code, cwd, **environment):
    """Runs `code` in a new process, and returns what it printed."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | environment
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout
