"""Valuation beside AutoGluon's default preset, by CPU time. It takes long, so it runs once."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.cars import FILES, errors, plan_for, split
from benchmarks.harness import (
    Row,
    Times,
    cpu_of_commands,
    scratch_mill,
    script,
    speed,
    timed,
    with_cpu_time,
)

PYTHON = Path(sys.prefix, "autogluon", "bin", "python")


def _compared(name: str) -> Row:
    target, (train, test) = FILES[name][0], split(name)
    with scratch_mill() as mill:
        plan = plan_for(mill, target, train, test)
        job, ours = with_cpu_time(mill, plan)
        run = partial(
            script, mill, "cars_peer.py", target, "autogluon", 1, python=PYTHON, threads=1
        )
        theirs = timed(run, cpu_of_commands)()
        error, its = errors(mill, job, test[target])
    title = f"{name}: CPU time ({error:.2f}%)"
    return speed(title, Times([ours]), f"AutoGluon ({its:.2f}%)", Times([theirs]), 2)


def measure() -> Iterator[Row]:
    yield from map(_compared, FILES)
