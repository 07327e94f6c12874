"""The docs say what the code does, and their examples run as written."""

import doctest
import re
import sys

import pytest

from docs import build
from tests.conftest import needs_tensorflow, plain_group, run_python

PAGES = [build.DOCS.parent / "README.md", *sorted(build.DOCS.glob("*.md"))]


def test_the_reference_is_current():
    assert (build.DOCS / "reference.md").read_text("utf-8") == build.reference(), "Run `python -m docs.build`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@plain_group
def test_the_docstrings_examples_run():
    results = [doctest.testmod(module) for name, module in list(sys.modules.items()) if name.startswith("ddn_keras")]
    assert sum(result.attempted for result in results) >= 10 and not any(result.failed for result in results)


@needs_tensorflow
@pytest.mark.release
@pytest.mark.parametrize("path", build.NOTEBOOKS, ids=lambda path: path.stem)
def test_tutorial(path):
    cells = build.run_notebook(path).cells
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell.get("outputs", []))


@needs_tensorflow
@pytest.mark.release
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_examples(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)
    assert run_python("\n".join([*blocks, "print('finished')"]), tmp_path, MPLBACKEND="agg").endswith("finished\n")
