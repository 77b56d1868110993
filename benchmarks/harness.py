"""What the benchmarks share."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support import REAL_DATA, Mill, PostgreSQL, Redis, free_port, is_listening, until

__all__ = ["Mill", "PostgreSQL", "Redis", "free_port", "is_listening", "until"]


class NoData(Exception):
    """The rest of a benchmark is skipped."""


@dataclass(frozen=True)
class Row:
    """A wrong result is an `assert` in the benchmark. A slow one is only `met=False`."""

    measure: str
    ours: str
    peer: str = ""
    target: str = ""
    met: bool | None = None


def speed(
    measure: str, ours: float, peer_name: str, peer: float, target: float, unit: str = "s"
) -> Row:
    """Two times; `target` is the wanted ratio of the peer's to ours."""
    ratio = peer / ours
    return Row(
        measure,
        f"{ours:.3g} {unit} ({ratio:.2f}x)",
        f"{peer_name} {peer:.3g} {unit}",
        f"{target:g}x",
        ratio >= target,
    )


def wall_time(work: Callable[[], Any], repeats: int = 3) -> float:
    return best_time(work, repeats, time.perf_counter)


def cpu_seconds(pids: list[int]) -> float:
    """Used so far by these processes and their children."""
    roots = [psutil.Process(pid) for pid in pids]
    family = [*roots, *(child for root in roots for child in root.children(recursive=True))]
    return float(sum(sum(process.cpu_times()[:4]) for process in family))


def best_time(work: Callable[[], Any], repeats: int = 3, clock: Any = time.process_time) -> float:
    """The least CPU time of several calls."""
    times = []
    for _ in range(repeats):
        started = clock()
        work()
        times.append(clock() - started)
    return float(min(times))


def real_file(name: str) -> Path:
    if not (REAL_DATA / name).exists():
        raise NoData(f"{name} is not in {REAL_DATA}")
    return Path(REAL_DATA / name)


@contextmanager
def scratch_mill(**settings: Any) -> Iterator[Mill]:
    """The installed command with a home of its own."""
    with tempfile.TemporaryDirectory() as folder:
        mill = Mill(folder, **settings)
        try:
            yield mill
        finally:
            mill.close()
