"""Times the whole product, each trial in a process of its own. Run it on an idle machine."""

import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import trials
from benchmarks.pages import DOCS, publish
from benchmarks.speed import endurance, interfaces, processes, races

PAGE = DOCS / "speed.md"


def alone(measure: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    def run(**trial: Any) -> Any:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(measure, **trial, **settings).result()

    return run


def digits(value: Any) -> Any:
    return value if isinstance(value, str) or pd.isna(value) else f"{value:.3g}"


def report_races(results: pd.DataFrame) -> None:
    results["times as fast"] = results["peer's seconds"] / results.seconds
    publish(PAGE, "races", results.set_index("table").map(digits))


def report_interfaces(results: pd.DataFrame) -> None:
    table = results.pivot_table("seconds", ["table", "interface"], "rows", sort=False).rename(columns="{:,}".format)
    publish(PAGE, "interfaces", table.reset_index("interface").map(digits))


def report_with_memory(name: str, results: pd.DataFrame) -> None:
    publish(PAGE, name, results.set_index("work")[["seconds", "GB"]].map(digits))


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("parts", nargs="*", help="races, interfaces, processes or endurance; by default all")
    parser.add_argument("--files", type=Path, default=Path(tempfile.gettempdir()) / "ddn-speed", help="needs 3 GB")
    args = parser.parse_args()
    args.files.mkdir(parents=True, exist_ok=True)
    parts = {
        "races": (races, [{"table": table} for table in races.TABLES], report_races),
        "interfaces": (interfaces, [{"table": table} for table in interfaces.SIZES], report_interfaces),
        "processes": (
            processes,
            [{"task": task} for task in processes.TASKS],
            partial(report_with_memory, "processes"),
        ),
        "endurance": (
            endurance,
            [{"task": task} for task in endurance.TASKS],
            partial(report_with_memory, "endurance"),
        ),
    }
    for name in args.parts or parts:
        module, plan, report = parts[name]
        report(trials.run(args.out / f"speed_{name}.csv", plan, alone(module.measure, folder=args.files), args.only))


if __name__ == "__main__":
    main()
