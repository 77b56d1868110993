"""What a running flow or step can ask of the engine."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from nightmill.storage import registry
from nightmill.storage.artifacts import Artifacts
from nightmill.storage.errors import DataError, NightmillError, NotFound
from nightmill.storage.ledger.attempts import Notes
from nightmill.storage.reading.source import Table
from nightmill.storage.results import outputs
from nightmill.storage.store import Store

if TYPE_CHECKING:
    import pandas as pd

    from nightmill.storage.reading.sheet import Sheet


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


def artifacts() -> Artifacts:
    return current().store.artifacts


def _notes() -> Notes:
    if (notes := current().notes) is None:
        raise DataError("A flow is replayed, so call log() and metric() in a step.")
    return notes


def log(message: str, level: str = "info") -> None:
    _notes().logs.append((time.time(), level, str(message)))


def metric(series: str, x: float, value: float) -> None:
    """Adds a point to a curve, such as the loss at an epoch."""
    _notes().metrics.append((series, float(x), float(value) if math.isfinite(value) else None))


def read(table: Table, expect: Sequence[str] = ()) -> Sheet:
    """The whole table. `expect` names further columns by which to find the header."""
    from nightmill.storage.reading import sheet

    return sheet.read(artifacts(), table, expect)


def read_batches(table: Table, rows: int, expect: Sequence[str] = ()) -> Iterator[Sheet]:
    from nightmill.storage.reading import sheet

    return sheet.batches(artifacts(), table, rows, expect)


def champion(family: str) -> registry.Model | None:
    """The family's champion under this job's name, if there is one."""
    with suppress(NotFound):
        return find_model(family)
    return None


def find_model(family: str, version: int | None = None) -> registry.Model:
    """That version or the champion under this job's name; an error says when there is none."""
    with current().store.db.read() as connection:
        return registry.find(connection, family, this_job().name, version)


def challenger(family: str) -> tuple[int, float] | None:
    """The version that `models challenge` gave a share of the traffic, and that share."""
    with current().store.db.read() as connection:
        found = registry.Standings(connection, family, this_job().name).challenger
    return (found.version, found.share) if found else None


def earlier_outputs(table: str) -> list[outputs.Output]:
    """What jobs of this name wrote to a table up to this job's `as_of`, newest first."""
    job = this_job()
    with current().store.db.read() as connection:
        return outputs.earlier(connection, table, job.name, job.as_of.timestamp() + 1e-6)


def read_output(table: str, job_id: str, offset: int = 0, limit: int | None = None) -> pd.DataFrame:
    from nightmill.storage.results.rows import StoredRows

    return StoredRows(current().store.db, job_id, table).frame(offset, limit)
