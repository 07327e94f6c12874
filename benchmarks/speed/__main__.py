"""Times the whole product, each trial in a process of its own. Run it on an idle machine."""

import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import trials
from benchmarks.pages import DOCS, publish
from benchmarks.speed import endurance, interfaces, races
from benchmarks.speed.tables import SHAPES

PAGE = DOCS / "speed.md"


def alone(measure: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    def run(**trial: Any) -> Any:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(measure, **trial, **settings).result()

    return run


def digits(value: Any) -> Any:
    return value if isinstance(value, str) or pd.isna(value) else f"{value:.3g}"


def report_races(results: pd.DataFrame) -> None:
    means = results.drop(columns="split").groupby(["table", "work", "peer"], sort=False).mean()
    means.insert(2, "times as fast", means["peer's seconds"] / means.seconds)
    publish(PAGE, "races", means.reset_index(["work", "peer"]).map(digits))


def report_interfaces(results: pd.DataFrame) -> None:
    results["cell"] = results.seconds.map(digits) + results.GB.map(" ({:.1f})".format)
    for name, own in results.groupby("table"):
        table = own.pivot_table("cell", ["work", "interface"], "rows", "first", sort=False)
        table = table.loc[own.work.unique()].reindex(columns=interfaces.SIZES).rename(columns="{:,}".format)
        publish(PAGE, name, table.reset_index("interface"))


def report_endurance(results: pd.DataFrame) -> None:
    publish(PAGE, "endurance", results.set_index("work")[["seconds", "GB"]].map(digits))


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("parts", nargs="*", default=["races", "interfaces", "endurance"], help="default: all three")
    parser.add_argument("--budget", type=float, default=40, help="seconds that one query may be expected to take")
    parser.add_argument("--files", type=Path, default=Path(tempfile.gettempdir()) / "ddn-speed", help="needs 3 GB")
    args = parser.parse_args()
    args.files.mkdir(parents=True, exist_ok=True)
    parts = {
        "races": (
            [{"table": table, "split": i} for table, count in races.SPLITS.items() for i in range(count)],
            alone(races.measure, folder=args.files),
            report_races,
        ),
        "interfaces": (
            [{"table": table, "interface": name} for table in SHAPES for name in interfaces.INTERFACES],
            alone(interfaces.measure, folder=args.files, budget=args.budget),
            report_interfaces,
        ),
        "endurance": (
            [{"task": task} for task in endurance.TASKS],
            alone(endurance.measure, folder=args.files),
            report_endurance,
        ),
    }
    for name in args.parts:
        plan, measure, report = parts[name]
        report(trials.run(args.out / f"speed_{name}.csv", plan, measure, args.only))


if __name__ == "__main__":
    main()
