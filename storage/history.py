"""Questions about jobs, chunks, logs and metrics. Nothing here changes them."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, NotRequired, cast

import sqlalchemy as sa
from typing_extensions import TypedDict

from nightmill.storage import dispatch, schema
from nightmill.storage.errors import NotFound
from nightmill.storage.schema import jobs, outputs
from nightmill.storage.statements import ZERO, Query, columns, given

Curves = dict[str, list[tuple[float, float | None]]]


class StoredJob(NamedTuple):
    id: str
    job: str
    name: str
    params: str
    as_of: float
    next_due: float | None
    timezone: str
    schedule: str | None
    code_version: str


class Summary(TypedDict):
    id: str
    job: str
    name: str
    state: str
    queue: str
    priority: int
    schedule: str | None
    after_job: str | None
    as_of: str
    submitted_at: str
    started_at: str | None
    finished_at: str | None
    chunks_done: int
    chunks_total: int
    progress: float
    stage: str | None
    error: str | None
    hold_up: NotRequired[str | None]


class Details(Summary):
    result: Any
    params: dict[str, Any]
    tables: dict[str, int]
    code_versions: list[str]
    warnings: list[str]


class Chunk(TypedDict):
    id: int
    step: str
    state: str
    queue: str
    attempt: int
    failures: int
    worker: str | None
    pid: int | None
    started_at: float | None
    finished_at: float | None
    error: str | None


class LogLine(TypedDict):
    at: str
    level: str
    message: str


class Finished(NamedTuple):
    key: str
    result: str
    commit_number: int


class StepLoad(NamedTuple):
    step: str
    failures: int
    done: int
    seconds: float | None


class Load(NamedTuple):
    jobs: dict[str, int]  # by state
    waiting: dict[str, int]  # by queue
    in_flight: dict[str, int]
    steps: Sequence[StepLoad]  # of the newest 10,000 chunks


_chunks = schema.chunks.c
_IS_THE_JOB = jobs.c.id == given("id")
_SUMMARIES = sa.select(*(jobs.c[name] for name in Summary.__annotations__ if name in jobs.c))
_SUMMARY = _SUMMARIES.where(_IS_THE_JOB)
_STORED = sa.select(*columns(StoredJob, jobs)).where(_IS_THE_JOB)
_FINISHED_SINCE = Query(
    Finished,
    sa.select(*columns(Finished, schema.chunks))
    .where(_chunks.job_id == given("id"), _chunks.commit_number > given("number"))
    .order_by(_chunks.commit_number),
)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _row(connection: sa.Connection, query: sa.Executable, job_id: str) -> Any:
    row = connection.execute(query, {"id": job_id.replace("\0", "")}).first()
    if row is None:
        raise NotFound(f"There is no job '{job_id}'. `nightmill jobs` lists them.")
    return row


def job(connection: sa.Connection, job_id: str) -> StoredJob:
    return StoredJob(*_row(connection, _STORED, job_id))


def _summary(row: Any) -> Summary:
    summary = row._asdict()
    for key in ("as_of", "submitted_at", "started_at", "finished_at"):
        summary[key] = None if summary[key] is None else timestamp(summary[key])
    if summary["progress"] is None:
        summary["progress"] = row.chunks_done / (row.chunks_total + 1)
    return cast(Summary, summary)


def summary(connection: sa.Connection, job_id: str) -> Summary:
    return _summary(_row(connection, _SUMMARY, job_id))


def newest(
    connection: sa.Connection, limit: int, offset: int = 0, **equal_to: str | None
) -> list[Summary]:
    query = _SUMMARIES.filter_by(**{column: value for column, value in equal_to.items() if value})
    page = query.order_by(jobs.c.submitted_at.desc()).limit(limit).offset(offset)
    return [_summary(row) for row in connection.execute(page).all()]


def last_success(connection: sa.Connection, kind: str, name: str, until: float) -> str | None:
    query = sa.select(jobs.c.id).filter_by(job=kind, name=name, state="succeeded")
    query = query.where(jobs.c.as_of <= until).order_by(
        jobs.c.as_of.desc(), jobs.c.finished_at.desc()
    )
    return Query(str, query.limit(1)).first(connection)


def report(connection: sa.Connection, job_id: str) -> Any:
    (stored,) = _row(connection, sa.select(jobs.c.report).where(_IS_THE_JOB), job_id)
    return json.loads(stored or "null")


def details(connection: sa.Connection, job_id: str) -> Details:
    found = summary(connection, job_id)
    query = sa.select(jobs.c.params, jobs.c.result, jobs.c.code_version).where(_IS_THE_JOB)
    params, result, submitted_version = _row(connection, query, job_id)
    versions = sa.select(_chunks.code_version).distinct()
    versions = versions.where(_chunks.job_id == job_id, _chunks.commit_number > ZERO)
    code_versions = sorted(connection.scalars(versions)) or [submitted_version]
    warnings = [hold_up(connection, found)]
    if len(code_versions) > 1:
        warnings.append(f"Its chunks ran on different code versions: {', '.join(code_versions)}.")
    tables = sa.select(outputs.c.table_name, sa.func.sum(outputs.c.row_count))
    tables = tables.where(outputs.c.job_id == job_id).group_by(outputs.c.table_name)
    return {
        **found,
        "result": result and json.loads(result),
        "params": json.loads(params),
        "tables": {name: int(count) for name, count in connection.execute(tables).all()},
        "code_versions": code_versions,
        "warnings": [warning for warning in warnings if warning],
    }


def hold_up(connection: sa.Connection, found: Summary) -> str | None:
    """Why an unfinished job cannot move, if it cannot."""
    if found["finished_at"]:
        return None
    if found["after_job"] and not summary(connection, found["after_job"])["finished_at"]:
        return f"It waits for job {found['after_job']} to end."
    routes = {worker.route for worker in dispatch.live_workers(connection)}
    if dispatch.job_route(found["id"]) in routes:
        return None
    wanted = sa.select(_chunks.queue).where(_chunks.job_id == found["id"], dispatch.IS_WAITING)
    for queue in sorted({found["queue"], *connection.scalars(wanted.distinct())} - routes):
        option = "" if queue == "default" else f" --queue {queue}"
        return f"No live worker serves the queue '{queue}'. Start one: nightmill worker{option}"
    return None


def results_since(connection: sa.Connection, job_id: str, commit_number: int) -> list[Finished]:
    return _FINISHED_SINCE.all(connection, id=job_id, number=commit_number)


def chunks(connection: sa.Connection, job_id: str, limit: int, offset: int = 0) -> list[Chunk]:
    query = sa.select(*(_chunks[name] for name in Chunk.__annotations__))
    query = query.where(_chunks.job_id == job_id, _chunks.key.is_not(None)).order_by(_chunks.id)
    rows = connection.execute(query.limit(limit).offset(offset)).all()
    return [cast(Chunk, row._asdict()) for row in rows]


def logs(connection: sa.Connection, job_id: str, limit: int, offset: int = 0) -> list[LogLine]:
    lines = schema.logs.c
    query = sa.select(lines.at, lines.level, lines.message).where(lines.job_id == job_id)
    rows = connection.execute(query.order_by(lines.id).limit(limit).offset(offset)).all()
    return [{"at": timestamp(at), "level": level, "message": text} for at, level, text in rows]


def metrics(connection: sa.Connection, job_id: str) -> Curves:
    points = schema.metrics.c
    query = sa.select(points.series, points.x, points.value).where(points.job_id == job_id)
    curves: Curves = {}
    for series, x, value in connection.execute(query.order_by(points.series, points.x)).all():
        curves.setdefault(series, []).append((x, value))
    return curves


def load(connection: sa.Connection) -> Load:
    def counts(by: sa.Column[str], *conditions: sa.ColumnElement[bool]) -> dict[str, int]:
        query = sa.select(by, sa.func.count()).where(*conditions).group_by(by)
        return {key: count for key, count in connection.execute(query).all()}  # noqa: C416

    recent = sa.select(schema.chunks).order_by(_chunks.id.desc()).limit(10_000).subquery().c
    seconds = sa.func.sum(recent.finished_at - recent.started_at).filter(recent.commit_number > 0)
    by_step = sa.select(
        recent.step, sa.func.sum(recent.failures), sa.func.count(recent.commit_number), seconds
    )
    return Load(
        counts(jobs.c.state),
        counts(_chunks.queue, dispatch.IS_WAITING),
        counts(_chunks.queue, dispatch.IS_IN_FLIGHT),
        Query(StepLoad, by_step.group_by(recent.step)).all(connection),
    )
