"""Runs trials one at a time and appends each result to a CSV, so that a stopped run resumes."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

RESULTS = Path(__file__).parent / "results"
Row = dict[str, Any]


def parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that every benchmark takes."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--out", type=Path, default=RESULTS, help="folder of results; finished trials are kept")
    result.add_argument("--only", nargs="+", default=[], metavar="KEY=A,B", help="such as table=yacht,fish")
    return result


def run(
    path: Path, trials: Sequence[Row], measure: Callable[..., Row | list[Row]], only: Sequence[str] = ()
) -> pd.DataFrame:
    """Calls `measure(**trial)` for each trial that `path` lacks, and returns all of the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for key, values in (condition.split("=") for condition in only):
        trials = [trial for trial in trials if key not in trial or str(trial[key]) in values.split(",")]
    for trial in tqdm(trials, desc=path.stem):
        # Read afresh each time, so that several processes can share the work.
        if path.exists() and (pd.read_csv(path)[list(trial)] == pd.Series(trial)).all(axis=1).any():
            continue
        result = measure(**trial)
        rows = pd.DataFrame([trial | row for row in (result if isinstance(result, list) else [result])])
        rows.to_csv(path, mode="a", header=not path.exists(), index=False, float_format="%.5g")
    return pd.read_csv(path) if path.exists() else pd.DataFrame()
