"""Every change to the state of a job or a chunk.

Each update names the state and attempt that it expects, so duplicate, late and lost messages are
harmless. A transaction locks its job before the job's chunks, which orders commits and rules out
deadlocks. Advancing a flow is itself a row in `chunks`, so it has a lease and a cap like any step.
"""

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from nightmill.storage import dispatch
from nightmill.storage.artifacts import REFERENCE
from nightmill.storage.database import Database, Row, Session
from nightmill.storage.errors import DataError, without_passwords

FLOW = "flow"
ENDED = ("succeeded", "failed", "cancelled")
_LONGEST_BACK_OFF = 300
_MINE = "id = :id AND attempt = :attempt AND state = 'running'"
_CLAIM = """id, attempt, job_id, step, arguments, barrier, route,
    (SELECT retries FROM jobs WHERE jobs.id = job_id) AS retries"""


class Refused(Exception):
    """The attempt is no longer the caller's, or its job has ended."""


@dataclass(frozen=True)
class NewJob:
    job: str
    params: str
    code_version: str  # empty for a job that was refused
    name: str = "default"
    queue: str = "default"
    priority: int = 0
    idempotency_key: str | None = None
    schedule: str | None = None
    after_job: str | None = None
    needs_success: bool = False
    as_of: float | None = None
    next_due: float | None = None
    timezone: str = "UTC"


@dataclass(frozen=True)
class NewChunk:
    key: str | None = None
    step: str = FLOW
    arguments: str = "{}"
    barrier: str | None = None
    queue: str | None = None
    max_failures: int = 4
    time_limit: float = 3600


@dataclass(frozen=True)
class Holder:
    """The process that claims chunks."""

    worker: str
    pid: int
    lease: float


@dataclass
class Notes:
    """What an attempt logged and measured."""

    logs: list[tuple[float, str, str]] = field(default_factory=list)
    metrics: list[tuple[str, float, float | None]] = field(default_factory=list)


def submit(session: Session, new: NewJob, refusal: str | None = None) -> str:
    """Gives the id, or that of the job with the same key. With `refusal` the job fails at once."""
    ahead = _lock(session, new.after_job) if new.after_job else None
    job = session.first(
        """INSERT INTO jobs (id, job, name, state, params, queue, priority, code_version,
               idempotency_key, schedule, after_job, needs_success, as_of, next_due, timezone,
               submitted_at)
           VALUES (:id, :job, :name, 'queued', :params, :queue, :priority, :code_version,
               :idempotency_key, :schedule, :after_job, :needs_success,
               coalesce(:as_of, nightmill_now()), :next_due, :timezone, nightmill_now())
           ON CONFLICT (idempotency_key) DO NOTHING RETURNING *""",
        id=secrets.token_hex(6),
        **asdict(new),
    )
    if job is None:
        query = "SELECT id FROM jobs WHERE idempotency_key = :key"
        return str(session.value(query, key=new.idempotency_key))
    log(session, job.id, "Submitted")
    if refusal:
        _end(session, job.id, "failed", refusal)
    elif ahead is None or ahead.state in ENDED:
        _start(session, job, ahead)
    return str(job.id)


def claim(db: Database, chunk_id: int, route: str, holder: Holder) -> Row | None:
    with db.write(one_statement=True) as session:
        # The second case repeats a claim whose answer was lost on the way back.
        return session.first(
            f"""UPDATE chunks SET state = 'running', attempt = attempt + 1, route = :route,
                    worker = :worker, pid = :pid, started_at = nightmill_now(),
                    deadline = nightmill_now() + :lease
                WHERE id = :id AND (state IN ('sent', 'waiting')
                    OR state = 'running' AND worker = :worker AND pid = :pid)
                RETURNING {_CLAIM}""",
            id=chunk_id,
            route=route,
            **vars(holder),
        )


def commit(
    db: Database, chunk: Row, holder: Holder, result: str, code_version: str, notes: Notes
) -> tuple[Row | None, Sequence[Row]]:
    """Stores a result. Gives the claim to advance the flow, or else the chunks to send next."""
    with db.write() as session:
        job = session.first(
            """UPDATE jobs SET commits = commits + 1, chunks_done = chunks_done + 1
               WHERE id = :id AND state IN ('queued', 'running')
               RETURNING commits, queue, priority""",
            id=chunk.job_id,
        )
        if job is None:
            raise Refused
        stored = session.first(
            f"""UPDATE chunks SET state = 'succeeded', result = :result, deadline = NULL,
                    finished_at = nightmill_now(), commit_number = :number, code_version = :code
                WHERE {_MINE} RETURNING EXISTS (
                    SELECT 1 FROM chunks other WHERE other.job_id = :job AND other.id != :id
                    AND other.commit_number IS NULL AND other.barrier = :barrier) AS others_left""",
            **_identity(chunk),
            result=result,
            number=job.commits,
            code=code_version,
            job=chunk.job_id,
            barrier=chunk.barrier,
        )
        if stored is None:
            raise Refused
        _keep(session, chunk.job_id, notes)
        if stored.others_left:
            return None, dispatch.take(session, chunk.route)
        flow = session.first(
            f"""INSERT INTO chunks (job_id, step, arguments, queue, rank, turn, state, max_failures,
                    time_limit, attempt, route, worker, pid, started_at, deadline)
                VALUES (:job, :step, :arguments, :queue, :rank, 0, 'running', :max_failures,
                    :time_limit, 1, :route, :worker, :pid, nightmill_now(),
                    nightmill_now() + :lease)
                RETURNING {_CLAIM}""",
            **vars(NewChunk(queue=job.queue)),
            **vars(holder),
            job=chunk.job_id,
            rank=-job.priority,
            route=chunk.route,
        )
        return flow, ()


def extend(
    db: Database, flow: Row, wanted: Sequence[NewChunk], progress: tuple[float | None, str | None]
) -> Sequence[Row]:
    """Adds the chunks that a flow now awaits. Gives the chunks to send next."""
    with db.write() as session:
        job = _close_flow(session, flow)
        if progress[1] and progress[1] != job.stage:
            log(session, job.id, f"Stage: {progress[1]}")
        session.run(
            """UPDATE jobs SET state = 'running', chunks_total = chunks_total + :added,
                   started_at = coalesce(started_at, nightmill_now()),
                   progress = :progress, stage = :stage WHERE id = :id""",
            id=job.id,
            added=_add(session, job, wanted),
            progress=progress[0],
            stage=progress[1],
        )
        return dispatch.take(session, flow.route)


def succeed(
    db: Database, flow: Row, publish: Callable[[Session], tuple[str, str | None]]
) -> Sequence[Row]:
    """Ends a job together with what `publish` writes. It returns the result and the report."""
    with db.write() as session:
        # Rows first: a long load must not hold the locks that renewing leases needs.
        result, report = publish(session)
        _close_flow(session, flow)
        session.run(
            """UPDATE jobs SET result = :result, report = :report, progress = 1, stage = NULL,
                   started_at = coalesce(started_at, nightmill_now()) WHERE id = :id""",
            id=flow.job_id,
            result=result,
            report=report,
        )
        _end(session, flow.job_id, "succeeded")
        return dispatch.take(session, flow.route)


def fail(
    session: Session, chunk: Row, error: str, final: bool = False, notes: Notes | None = None
) -> bool:
    """Ends an attempt: the chunk backs off or, at its cap, fails its job. False if too late."""
    job = _lock(session, chunk.job_id)
    error = _storable(error)
    row = session.first(
        f"SELECT failures + 1 AS failures, max_failures FROM chunks WHERE {_MINE}",
        **_identity(chunk),
    )
    if row is None:
        return False
    again = not final and row.failures < row.max_failures and job.state not in ENDED
    delay = min(2 ** (row.failures - 1), _LONGEST_BACK_OFF)
    session.run(
        f"""UPDATE chunks SET state = :state, failures = failures + 1, error = :error,
                deadline = nightmill_now() + :delay, finished_at = nightmill_now() WHERE {_MINE}""",
        **_identity(chunk),
        state="delayed" if again else "cancelled" if job.state in ENDED else "failed",
        error=error,
        delay=delay if again else None,
    )
    _keep(session, job.id, Notes(notes.logs if notes else []))
    if again:
        log(session, job.id, f"{chunk.step}: {error} (trying again in {delay} s)", "warning")
    elif job.state not in ENDED:
        tries = f"{row.failures} attempt{'s' if row.failures > 1 else ''}"
        reason = error if final else f"{chunk.step} failed after {tries}: {error}"
        _end(session, job.id, "failed", reason)
    return True


def release(db: Database, worker: str, pid: int | None = None) -> None:
    """Hands back the chunks of a worker, or of one of its processes, with no failure counted."""
    with db.read() as session:
        held = dispatch.held_by(session, worker)
    for chunk in held:
        if pid in (None, chunk.pid):
            with db.write() as session:
                ended = _lock(session, chunk.job_id).state in ENDED
                session.run(
                    f"UPDATE chunks SET state = :state, deadline = NULL WHERE {_MINE}",
                    **_identity(chunk),
                    state="cancelled" if ended else "waiting",
                )


def sweep(db: Database, without_back_off: str = "") -> None:
    """Puts back in line the chunks whose message is lost, lease has lapsed or back-off is over."""
    due = "deadline > 0 AND (deadline < nightmill_now() OR state = 'delayed' AND job_id = :job)"
    with db.read() as session:
        overdue = session.all(f"SELECT * FROM chunks WHERE {due}", job=without_back_off)
    for chunk in overdue:
        unchanged = f"id = :id AND attempt = :attempt AND {due}"
        values = _identity(chunk) | {"job": without_back_off}
        with db.write() as session:
            _lock(session, chunk.job_id)
            state = session.value(f"SELECT state FROM chunks WHERE {unchanged}", **values)
            if state == "running":
                fail(session, chunk, f"Worker {chunk.worker} stopped answering.")
            elif state:
                back = f"UPDATE chunks SET state = 'waiting', deadline = NULL WHERE {unchanged}"
                session.run(back, **values)


def cancel(db: Database, job_id: str) -> None:
    with db.write() as session:
        state = _lock(session, job_id).state
        if state in ("succeeded", "failed"):
            raise DataError(f"Job {job_id} has already {state}.")
        if state != "cancelled":
            _end(session, job_id, "cancelled", "Cancelled on request.")


def retry(db: Database, job_id: str) -> None:
    """Runs a failed or cancelled job again, keeping its finished chunks."""
    with db.write() as session:
        job = _lock(session, job_id)
        if job.state not in ("failed", "cancelled"):
            raise DataError(f"Job {job_id} is {job.state}; only a failed or cancelled one retries.")
        if not job.code_version:
            raise DataError(
                f"Job {job_id} was refused at its due time, so it has no input to work on. "
                "Mend the cause, then use `nightmill schedules backfill` or `run`."
            )
        session.run(
            "DELETE FROM chunks WHERE job_id = :id AND state IN ('failed', 'cancelled')", id=job_id
        )
        # An error that names an artifact found it damaged: forget the chunks that made it.
        for artifact in REFERENCE.findall(job.error or ""):
            makers = "DELETE FROM chunks WHERE job_id = :id AND result LIKE :pattern"
            session.run(makers, id=job_id, pattern=f"%{artifact}%")
        session.run(
            """UPDATE jobs SET state = 'queued', error = NULL, finished_at = NULL, notify_at = NULL,
                   notify_tries = 0, retries = retries + 1, after_job = NULL,
                   chunks_total = (SELECT count(key) FROM chunks WHERE job_id = :id),
                   chunks_done = (SELECT count(commit_number) FROM chunks WHERE job_id = :id)
               WHERE id = :id""",
            id=job_id,
        )
        log(session, job_id, "Retrying; finished chunks are kept")
        _add(session, job, [NewChunk()])


def log(session: Session, job_id: str, message: str, level: str = "info") -> None:
    session.run(
        """INSERT INTO logs (job_id, at, level, message)
           VALUES (:job, nightmill_now(), :level, :message)""",
        job=job_id,
        level=level,
        message=_storable(message),
    )


def _storable(text: str) -> str:
    return without_passwords(text).replace("\0", "").encode(errors="replace").decode()


def _identity(chunk: Row) -> dict[str, Any]:
    return {"id": chunk.id, "attempt": chunk.attempt}


def _lock(session: Session, job_id: str) -> Row:
    lock = "" if session.is_sqlite else "FOR NO KEY UPDATE"
    columns = "id, state, queue, priority, commits, stage, error, code_version"
    (job,) = session.all(f"SELECT {columns} FROM jobs WHERE id = :id {lock}", id=job_id)
    return job


def _close_flow(session: Session, flow: Row) -> Row:
    job = _lock(session, flow.job_id)
    if job.state in ENDED or not session.run(
        f"DELETE FROM chunks WHERE {_MINE}", **_identity(flow)
    ):
        raise Refused
    return job


def _add(session: Session, job: Row, chunks: Iterable[NewChunk]) -> int:
    turns = dispatch.Turns(session, -job.priority, is_new_job=job.commits == 0)
    rows = [vars(chunk) | {"queue": chunk.queue or job.queue} for chunk in chunks]
    return session.run_many(
        """INSERT INTO chunks (job_id, key, step, arguments, barrier, queue, rank, turn, state,
               max_failures, time_limit)
           VALUES (:job, :key, :step, :arguments, :barrier, :queue, :rank, :turn, 'waiting',
               :max_failures, :time_limit)
           ON CONFLICT (job_id, key) DO NOTHING""",
        [
            row | {"job": job.id, "rank": -job.priority, "turn": turns.next(row["queue"])}
            for row in rows
        ],
    )


def _start(session: Session, job: Row, ahead: Row | None) -> None:
    if ahead and job.needs_success and ahead.state != "succeeded":
        _end(session, job.id, "cancelled", f"Job {ahead.id}, which comes first, did not succeed.")
    else:
        _add(session, job, [NewChunk()])


def _end(session: Session, job_id: str, state: str, error: str | None = None) -> None:
    (job,) = session.all(
        """UPDATE jobs SET state = :state, error = :error, finished_at = nightmill_now(),
               notify_at = nightmill_now() WHERE id = :id RETURNING id, state, after_job""",
        id=job_id,
        state=state,
        error=error and _storable(error),
    )
    # Running chunks stay so until their worker has stopped the process.
    session.run(
        """UPDATE chunks SET state = 'cancelled', deadline = NULL WHERE job_id = :id
           AND commit_number IS NULL AND state IN ('waiting', 'sent', 'delayed')""",
        id=job_id,
    )
    level = "error" if state == "failed" else "info"
    log(session, job_id, state.capitalize() + (f": {error}" if error else ""), level)
    ahead = _lock(session, job.after_job) if job.after_job and state != "succeeded" else None
    followers = "SELECT * FROM jobs WHERE after_job = :id AND state = 'queued'"
    for follower in session.all(followers, id=job_id):
        if ahead and ahead.state not in ENDED and not follower.needs_success:
            # This job left the line before its turn; the next still waits for the one ahead.
            requeue = "UPDATE jobs SET after_job = :ahead WHERE id = :id"
            session.run(requeue, id=follower.id, ahead=ahead.id)
        else:
            _start(session, follower, job)


def _keep(session: Session, job_id: str, notes: Notes) -> None:
    session.run_many(
        "INSERT INTO logs (job_id, at, level, message) VALUES (:job, :at, :level, :message)",
        [
            {"job": job_id, "at": at, "level": level, "message": _storable(message)}
            for at, level, message in notes.logs
        ],
    )
    session.run_many(
        """INSERT INTO metrics (job_id, series, x, value) VALUES (:job, :series, :x, :value)
           ON CONFLICT (job_id, series, x) DO NOTHING""",
        [{"job": job_id, "series": s, "x": x, "value": value} for s, x, value in notes.metrics],
    )
