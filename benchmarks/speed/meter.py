"""Measures the time and the memory of a piece of work."""

import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

from benchmarks.trials import Row


def metered(work: Callable[[], Any]) -> Row:
    """Wall-clock seconds, and the peak resident memory of this whole process meanwhile."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    try:
        work()
        return {"seconds": time.perf_counter() - start, "GB": max(sizes) / 1e9}
    finally:
        done.set()


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats
