"""What the database remembers of schedules, and of the webhook calls that are owed."""

from collections.abc import Sequence

from nightmill.storage.database import Row, Session

HOUSEKEEPING = ""  # the row by which beats show that they are alive, and share the daily `gc`


def enrol(session: Session, name: str, timing: str, now: float) -> Row:
    """A new schedule, or one whose timing has changed, starts from now."""
    (state,) = session.all(
        """INSERT INTO schedules (name, timing, handled_until, checked_at)
           VALUES (:name, :timing, :now, :now)
           ON CONFLICT (name) DO UPDATE SET timing = :timing, handled_until = CASE
               WHEN schedules.timing = :timing THEN schedules.handled_until ELSE :now END
           RETURNING *""",
        name=name,
        timing=timing,
        now=now,
    )
    return state


def mark_handled(session: Session, name: str, until: float) -> bool:
    """False if that time was handled already."""
    return bool(
        session.run(
            """UPDATE schedules SET handled_until = :until, checked_at = :until
               WHERE name = :name AND handled_until < :until""",
            name=name,
            until=until,
        )
    )


def mark_beat_alive(session: Session) -> None:
    alive = "UPDATE schedules SET checked_at = nightmill_now() WHERE name = :name"
    session.run(alive, name=HOUSEKEEPING)


def seconds_since_beat(session: Session) -> float | None:
    query = "SELECT nightmill_now() - checked_at FROM schedules WHERE name = :name"
    seconds: float | None = session.value(query, name=HOUSEKEEPING)
    return seconds


def now(session: Session) -> float:
    return float(session.value("SELECT nightmill_now()"))


def states(session: Session) -> dict[str, Row]:
    return {state.name: state for state in session.all("SELECT * FROM schedules")}


def set_note(session: Session, name: str, note: str) -> None:
    session.run("UPDATE schedules SET note = :note WHERE name = :name", name=name, note=note)


def set_paused(session: Session, name: str, paused: bool) -> None:
    """Times that fell in a pause are not missed: they are never run."""
    session.run(
        """UPDATE schedules SET paused = :paused,
               handled_until = CASE WHEN paused THEN nightmill_now() ELSE handled_until END
           WHERE name = :name""",
        name=name,
        paused=paused,
    )


def last_jobs(session: Session, name: str, count: int) -> Sequence[Row]:
    return session.all(
        """SELECT id, job, name, state, params, as_of, error FROM jobs WHERE schedule = :name
           ORDER BY submitted_at DESC LIMIT :count""",
        name=name,
        count=count,
    )


def unfinished_job(session: Session, name: str) -> str | None:
    job_id: str | None = session.value(
        """SELECT id FROM jobs WHERE schedule = :name AND state IN ('queued', 'running')
           ORDER BY submitted_at DESC LIMIT 1""",
        name=name,
    )
    return job_id


def last_success(session: Session, name: str) -> float | None:
    """When a run last succeeded to its last job."""
    finished: float | None = session.value(
        """SELECT finished_at FROM jobs j WHERE schedule = :name AND state = 'succeeded'
           AND NOT EXISTS (SELECT 1 FROM jobs f WHERE f.after_job = j.id AND f.needs_success)
           ORDER BY submitted_at DESC LIMIT 1""",
        name=name,
    )
    return finished


def jobs_with_keys(session: Session, keys: Sequence[str]) -> list[Row]:
    query = "SELECT id, state FROM jobs WHERE idempotency_key = :key"
    return [job for key in keys for job in session.all(query, key=key)]


def free_key(session: Session, job_id: str) -> None:
    session.run("UPDATE jobs SET idempotency_key = NULL WHERE id = :id", id=job_id)


def claim_notices(session: Session, hold: float) -> Sequence[Row]:
    """Ended jobs that the webhook has not heard of. Other beats leave them for `hold` seconds."""
    return session.all(
        """UPDATE jobs SET notify_at = nightmill_now() + :hold, notify_tries = notify_tries + 1
           WHERE notify_at <= nightmill_now() AND id IN (
               SELECT id FROM jobs WHERE notify_at <= nightmill_now() ORDER BY notify_at LIMIT 10)
           RETURNING id, state, schedule, notify_tries, nightmill_now() - finished_at AS age""",
        hold=hold,
    )


def settle_notice(session: Session, job_id: str, again_in: float | None) -> None:
    again = "UPDATE jobs SET notify_at = nightmill_now() + :delay WHERE id = :id"
    session.run(f"{again} AND notify_at IS NOT NULL", id=job_id, delay=again_in)
