"""What a running flow or step can ask of the engine."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime

from nightmill.storage.artifacts import Artifacts
from nightmill.storage.errors import DataError, NightmillError
from nightmill.storage.ledger.attempts import Notes
from nightmill.storage.store import Store


@dataclass(frozen=True)
class JobInfo:
    id: str
    name: str
    as_of: datetime  # the due time in the schedule's zone, or else the submission time
    schedule: str | None
    next_due: datetime | None = None  # the schedule's due time after `as_of`


@dataclass
class Context:
    store: Store
    job: JobInfo
    notes: Notes | None = None  # only a step has them
    progress: tuple[float | None, str | None] = (None, None)


_current: ContextVar[Context] = ContextVar("nightmill")


@contextmanager
def using(context: Context) -> Iterator[Context]:
    token = _current.set(context)
    try:
        yield context
    finally:
        _current.reset(token)


def current() -> Context:
    try:
        return _current.get()
    except LookupError:
        raise NightmillError(
            "This works only in a job. In tests use Client(inline=True)."
        ) from None


def this_job() -> JobInfo:
    return current().job


def progress(share: float | None, stage: str) -> None:
    """For flows: how far the job is, from 0 to 1, and what it does next. None counts chunks."""
    current().progress = (share, stage)


# The rest is for steps and submission checks.


def store() -> Store:
    return current().store


def artifacts() -> Artifacts:
    return store().artifacts


def _notes() -> Notes:
    if (notes := current().notes) is None:
        raise DataError("A flow is replayed, so call log() and metric() in a step.")
    return notes


def log(message: str, level: str = "info") -> None:
    _notes().logs.append((time.time(), level, str(message)))


def metric(series: str, x: float, value: float) -> None:
    """Adds a point to a curve, such as the loss at an epoch."""
    _notes().metrics.append((series, float(x), float(value) if math.isfinite(value) else None))
