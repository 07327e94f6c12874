"""`python -m docs.build` writes the API reference from the docstrings, draws the guide's pictures, and runs the
notebooks so that they show their outputs."""

import contextlib
import inspect
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import nbclient
import nbformat
from matplotlib import pyplot

import ddn_keras
from ddn_keras import baselines, datasets, layers, metrics, models, plots, zoo

DOCS = Path(__file__).parent
NOTEBOOKS = sorted(DOCS.parent.glob("tutorials/*.ipynb"))
METRICS = "log_likelihood crps coverage pit summary calibration_error calibration_floor sse feature_importance"
SECTIONS = {
    ddn_keras: "DDNRegressor Distribution Region build_ddn DensityModel load read_shards",
    models: "AdaptiveDDN PaperDDN",
    baselines: "build_mdn build_nfn build_jbcenn MDN NFN JBCENN",
    layers: "DensityHead VariationalBottleneck UpsampleConvBlock1D UpsampleConvBlock2D MultiscaleSoftmaxHead "
    "PeriodicEmbedding MemberDense MemberDropout Standardize",
    metrics: METRICS,
    plots: " ".join(plots.__all__),
    datasets: "load_uci M2U MNG Banana",
    zoo: "names info load saved_model_path",
}
CALIBRATING = "calibrate predict_interval predict_region"
METHODS = {
    "DDNRegressor": f"fit predict predict_distribution {CALIBRATING} score unfamiliar explain transform_features save "
    "export",
    "Distribution": "log_prob pdf cdf sf pmf prob pdf_grid cdf_grid quantile interval mean std mode expect "
    "expected_shortfall entropy crps sample hdr hdr_level marginal",
    "DensityModel": f"fit adapt predict_distribution {CALIBRATING} save export",
    "DensityHead": "adapt loss log_prob distribution",
}


def as_markdown(docstring: str) -> str:
    """Google's style: arguments become a list, and examples a block of code."""
    parts = []
    for paragraph in docstring.split("\n\n"):
        title, _, body = paragraph.partition(":\n")
        if title == "Example":
            paragraph = f"```pycon\n{inspect.cleandoc(chr(10) + body)}\n```"
        elif title in ("Args", "Attributes"):
            items = re.sub(r"^    ([\w, *]+):", r"- `\1`:", re.sub(r"\n {8}", " ", body), flags=re.MULTILINE)
            paragraph = items if title == "Args" else f"{title}:\n\n{items}"
        parts.append(paragraph)
    return "\n\n".join(parts)


def entry(level: int, name: str, member: object) -> str:
    parameters = inspect.signature(member).parameters.values()
    shown = [str(each.replace(annotation=each.empty)) for each in parameters if not re.match("self$|_", each.name)]
    call = f"{name.rpartition('.')[2]}({', '.join(shown)})"
    return f"{'#' * level} {name}\n\n`{call}`\n\n{as_markdown(inspect.getdoc(member) or '')}".rstrip()


def entries() -> Iterator[str]:
    yield "# API reference\n\n`python -m docs.build` writes this page from the docstrings."
    for module, names in SECTIONS.items():
        yield f"## {module.__name__}"
        for name in names.split():
            member = getattr(module, name)
            yield entry(3, name, member)
            for method in METHODS.get(name, "").split():
                yield entry(4, f"{name}.{method}", getattr(member, method))


def reference() -> str:
    return "\n\n".join(entries()) + "\n"


def draw_pictures() -> None:
    """Runs the guide's examples. Each one that a picture follows draws that picture."""
    examples = re.findall(r"```python\n(.*?)```\s*(?:!\[.*?\]\((.*?)\))?", (DOCS / "guide.md").read_text("utf-8"), re.S)
    names: dict[str, object] = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for code, picture in examples:
            exec(code, names)
            if picture:
                pyplot.savefig(DOCS / picture, dpi=90, bbox_inches="tight")
            pyplot.close("all")


def is_log(output: nbformat.NotebookNode) -> bool:
    return output.get("name") == "stderr" or output.get("text", "").startswith("INFO:")


def run_notebook(path: Path) -> nbformat.NotebookNode:
    """With its outputs, but for the backend's logs."""
    with tempfile.TemporaryDirectory() as folder:
        notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=folder, timeout=900, record_timing=False)
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if not is_log(output)]
    return notebook


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(reference(), "utf-8")
    draw_pictures()
    for path in NOTEBOOKS:
        nbformat.write(run_notebook(path), path)
