"""`ddn evaluate`, `report`, `export` and `zoo`."""

import json
from pathlib import Path

import pandas as pd

from ddn_keras import metrics, report, zoo
from ddn_keras.cli.opening import Source, open_model, read_labelled, writing

LABELS = {"crps": "CRPS", "coverage_90": "90% coverage", "calibration_error": "calibration error"}


def score_table(summaries: dict[str, metrics.Summary]) -> str:
    """A column for each `metrics.summary`."""
    columns = {}
    for label, summary in summaries.items():
        columns[label] = {"negative log-likelihood": summary["nll"]}
        for target, scores in summary["targets"].items():
            columns[label] |= {f"{target}: {LABELS[key]}": value for key, value in scores.items()}
    return pd.DataFrame(columns).to_string(float_format="{:.4g}".format)


def evaluate(name: str, source: Source, weight: str | None, upper: str | None, as_json: bool) -> None:
    model = open_model(name)
    rows = read_labelled(model, source, weight, upper)
    if getattr(model, "censored_", False) and not upper:
        raise ValueError("This model was fitted to censored targets. Name the column of upper ends with `--upper`.")
    summary = metrics.summary(model.predict_distribution(rows.x, rows.exposure), rows.y, rows.weights, rows.upper)
    print(json.dumps(summary, indent=2) if as_json else score_table({f"{len(rows.x):,} rows": summary}))


def write_report(name: str, source: Source, weight: str | None, output: Path) -> None:
    with writing(output, source.path, name) as draft:
        model = open_model(name)
        rows = read_labelled(model, source, weight)
        title = f"{Path(name).name} on {source.path.name}"
        draft.write_text(report.render(model, rows.x, rows.y, title, rows.weights, rows.exposure), "utf-8")
    print(f"Wrote {output}")


def export(name: str, output: Path, format: str | None) -> None:
    if Path(name).resolve().is_relative_to(output.resolve()):
        raise ValueError(f"{output} holds the model, so it will not be replaced. Choose another output.")
    open_model(name).export(output, format)
    print(f"Wrote {output}")


def show_zoo(name: str | None) -> None:
    if name:
        print(json.dumps(zoo.info(name), indent=2, ensure_ascii=False))
        return
    for name in zoo.names():
        card = zoo.info(name)
        print(f"zoo:{name:11} {card['title']}: {', '.join(card['targets'])}")
