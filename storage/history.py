"""Questions about jobs, chunks, logs and metrics. Nothing here changes them."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from nightmill.storage import dispatch
from nightmill.storage.database import Row, Session
from nightmill.storage.errors import NotFound

_SUMMARY = """id, job, name, state, queue, priority, schedule, after_job, as_of, submitted_at,
    started_at, finished_at, chunks_done, chunks_total, progress, stage, error"""


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def job(session: Session, job_id: str, columns: str = "*") -> Row:
    row = session.first(f"SELECT {columns} FROM jobs WHERE id = :id", id=job_id.replace("\0", ""))
    if row is None:
        raise NotFound(f"There is no job '{job_id}'. `nightmill jobs` lists them.")
    return row


def _summary(row: Row) -> dict[str, Any]:
    summary: dict[str, Any] = row._asdict()
    for key in ("as_of", "submitted_at", "started_at", "finished_at"):
        summary[key] = timestamp(summary[key])
    if summary["progress"] is None:
        summary["progress"] = row.chunks_done / (row.chunks_total + 1)
    return summary


def summary(session: Session, job_id: str) -> dict[str, Any]:
    return _summary(job(session, job_id, _SUMMARY))


def newest(
    session: Session, limit: int, offset: int = 0, **equal_to: str | None
) -> list[dict[str, Any]]:
    given = {column: value for column, value in equal_to.items() if value}
    where = " AND ".join(["1 = 1", *(f"{column} = :{column}" for column in given)])
    rows = session.all(
        f"""SELECT {_SUMMARY} FROM jobs WHERE {where}
            ORDER BY submitted_at DESC LIMIT :limit OFFSET :offset""",
        limit=limit,
        offset=offset,
        **given,
    )
    return [_summary(row) for row in rows]


def details(session: Session, job_id: str) -> dict[str, Any]:
    found = summary(session, job_id)
    row = job(session, job_id, "params, result, code_version")
    versions = session.all(
        "SELECT DISTINCT code_version FROM chunks WHERE job_id = :id AND commit_number > 0",
        id=job_id,
    )
    code_versions = sorted(version for (version,) in versions) or [row.code_version]
    warnings = [hold_up(session, found)]
    if len(code_versions) > 1:
        warnings.append(f"Its chunks ran on different code versions: {', '.join(code_versions)}.")
    tables = session.all(
        "SELECT table_name, sum(row_count) FROM outputs WHERE job_id = :id GROUP BY table_name",
        id=job_id,
    )
    return found | {
        "result": row.result and json.loads(row.result),
        "params": json.loads(row.params),
        "tables": {name: int(count) for name, count in tables},
        "code_versions": code_versions,
        "warnings": [warning for warning in warnings if warning],
    }


def hold_up(session: Session, found: dict[str, Any]) -> str | None:
    """Why an unfinished job cannot move, if it cannot."""
    if found["finished_at"]:
        return None
    if found["after_job"] and not job(session, found["after_job"], "finished_at").finished_at:
        return f"It waits for job {found['after_job']} to end."
    routes = {worker.route for worker in dispatch.live_workers(session)}
    if dispatch.job_route(found["id"]) in routes:
        return None
    wanted = session.all(
        "SELECT DISTINCT queue FROM chunks WHERE job_id = :id AND state = 'waiting'", id=found["id"]
    )
    for queue in sorted({found["queue"], *(queue for (queue,) in wanted)} - routes):
        option = "" if queue == "default" else f" --queue {queue}"
        return f"No live worker serves the queue '{queue}'. Start one: nightmill worker{option}"
    return None


def results_since(session: Session, job_id: str, commit_number: int) -> Sequence[Row]:
    return session.all(
        """SELECT key, result, commit_number FROM chunks
           WHERE job_id = :id AND commit_number > :number ORDER BY commit_number""",
        id=job_id,
        number=commit_number,
    )


def chunks(session: Session, job_id: str, limit: int, offset: int = 0) -> list[dict[str, Any]]:
    rows = session.all(
        """SELECT id, step, state, queue, attempt, failures, worker, pid, started_at, finished_at,
               error
           FROM chunks WHERE job_id = :id AND key IS NOT NULL
           ORDER BY id LIMIT :limit OFFSET :offset""",
        id=job_id,
        limit=limit,
        offset=offset,
    )
    return [row._asdict() for row in rows]


def logs(session: Session, job_id: str, limit: int, offset: int = 0) -> list[dict[str, Any]]:
    rows = session.all(
        """SELECT at, level, message FROM logs WHERE job_id = :id
           ORDER BY id LIMIT :limit OFFSET :offset""",
        id=job_id,
        limit=limit,
        offset=offset,
    )
    return [row._asdict() | {"at": timestamp(row.at)} for row in rows]


def metrics(session: Session, job_id: str) -> dict[str, list[tuple[float, float | None]]]:
    curves: dict[str, list[tuple[float, float | None]]] = {}
    query = "SELECT series, x, value FROM metrics WHERE job_id = :id ORDER BY series, x"
    for series, x, value in session.all(query, id=job_id):
        curves.setdefault(series, []).append((x, value))
    return curves


def gauges(session: Session) -> dict[str, Sequence[Row]]:
    """Counts for monitoring. Chunk times are those of the newest 10,000 chunks."""
    queries = {
        "jobs": "SELECT state, count(*) FROM jobs GROUP BY state",
        "waiting": "SELECT queue, count(*) FROM chunks WHERE state = 'waiting' GROUP BY queue",
        "in_flight": "SELECT queue, count(*) FROM chunks WHERE deadline > 0 GROUP BY queue",
        "steps": """SELECT step, sum(failures) AS failures, count(commit_number) AS done,
                   sum(finished_at - started_at) FILTER (WHERE commit_number > 0) AS seconds
               FROM (SELECT * FROM chunks ORDER BY id DESC LIMIT 10000) AS newest GROUP BY step""",
    }
    return {name: session.all(query) for name, query in queries.items()}
