"""The tutorials, and the Python examples in the README and the docs, run as written."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.conftest import needs_tensorflow, run_python

ROOT = Path(__file__).parents[1]
pytestmark = [needs_tensorflow, pytest.mark.release]


@pytest.mark.parametrize("path", sorted(ROOT.glob("tutorials/*.ipynb")), ids=lambda path: path.stem)
def test_tutorial(path, tmp_path):
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=tmp_path, timeout=600)
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


def test_examples(tmp_path):
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    blocks = [block for page in pages for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)]
    assert run_python("\n".join([*blocks, "print('finished')"]), tmp_path, MPLBACKEND="agg").endswith("finished\n")
