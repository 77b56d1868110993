"""What the database remembers of schedules, and of the webhook calls that are owed."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from nightmill.storage.schema import jobs, schedules
from nightmill.storage.statements import NOW, Query, Statement, columns, given, is_one_of

HOUSEKEEPING = ""  # the row by which beats show that they are alive, and share the daily `gc`


class State(NamedTuple):
    name: str
    handled_until: float
    paused: bool
    checked_at: float
    note: str | None


class ScheduledJob(NamedTuple):
    id: str
    job: str
    name: str
    state: str
    params: str
    as_of: float
    error: str | None


class Notice(NamedTuple):
    id: str
    state: str
    schedule: str | None
    notify_tries: int
    age: float


_now, _timing = given("now", sa.Double), given("new_timing", sa.Text)
_ENROL = Query(
    State,
    lambda insert: (
        insert(schedules)
        .values(timing=_timing, handled_until=_now, checked_at=_now)
        .on_conflict_do_update(
            index_elements=["name"],
            set_={
                "timing": _timing,
                "handled_until": sa.case(
                    (schedules.c.timing == _timing, schedules.c.handled_until), else_=_now
                ),
            },
        )
        .returning(*columns(State, schedules))
    ),
)
_change = sa.update(schedules).where(schedules.c.name == given("of"))
_MARK_HANDLED = Statement(
    _change.where(schedules.c.handled_until < _now).values(handled_until=_now, checked_at=_now)
)
_JOBS = sa.select(*columns(ScheduledJob, jobs))
_NEWEST_JOBS = _JOBS.where(jobs.c.schedule == given("of")).order_by(jobs.c.submitted_at.desc())


def enrol(connection: sa.Connection, name: str, timing: str, now: float) -> State:
    """A new schedule, or one whose timing has changed, starts from now."""
    return _ENROL.one(connection, name=name, new_timing=timing, now=now)


def mark_handled(connection: sa.Connection, name: str, until: float) -> bool:
    """False if that time was handled already."""
    return bool(_MARK_HANDLED.run(connection, of=name, now=until))


def mark_beat_alive(connection: sa.Connection) -> None:
    connection.execute(_change.values(checked_at=NOW), {"of": HOUSEKEEPING})


def seconds_since_beat(connection: sa.Connection) -> float | None:
    silence = sa.select(NOW - schedules.c.checked_at).where(schedules.c.name == HOUSEKEEPING)
    return Query(float, silence).first(connection)


def now(connection: sa.Connection) -> float:
    return Query(float, sa.select(NOW)).one(connection)


def states(connection: sa.Connection) -> dict[str, State]:
    found = Query(State, sa.select(*columns(State, schedules))).all(connection)
    return {state.name: state for state in found}


def set_note(connection: sa.Connection, name: str, note: str) -> None:
    connection.execute(_change.values(note=note), {"of": name})


def set_paused(connection: sa.Connection, name: str, paused: bool) -> None:
    """Times that fell in a pause are not missed: they are never run."""
    handled = sa.case((schedules.c.paused, NOW), else_=schedules.c.handled_until)
    connection.execute(_change.values(paused=paused, handled_until=handled), {"of": name})


def last_jobs(connection: sa.Connection, name: str, count: int) -> Sequence[ScheduledJob]:
    return Query(ScheduledJob, _NEWEST_JOBS.limit(count)).all(connection, of=name)


def unfinished_job(connection: sa.Connection, name: str) -> str | None:
    going = _NEWEST_JOBS.where(is_one_of(jobs.c.state, "queued", "running")).limit(1)
    return Query(str, going.with_only_columns(jobs.c.id)).first(connection, of=name)


def last_success(connection: sa.Connection, name: str) -> float | None:
    """When a run last succeeded to its last job."""
    follower = jobs.alias().c
    has_follower = sa.exists().where(follower.after_job == jobs.c.id, follower.needs_success)
    last = _NEWEST_JOBS.where(is_one_of(jobs.c.state, "succeeded"), ~has_follower).limit(1)
    return Query(float, last.with_only_columns(jobs.c.finished_at)).first(connection, of=name)


def jobs_with_keys(connection: sa.Connection, keys: Sequence[str]) -> list[ScheduledJob]:
    keyed = _JOBS.where(jobs.c.idempotency_key.in_(keys)).order_by(jobs.c.idempotency_key)
    return Query(ScheduledJob, keyed).all(connection)


def free_key(connection: sa.Connection, job_id: str) -> None:
    connection.execute(sa.update(jobs).where(jobs.c.id == job_id).values(idempotency_key=None))


_IS_OWED = jobs.c.notify_at <= NOW
_owed = sa.select(jobs.c.id).where(_IS_OWED).order_by(jobs.c.notify_at).limit(10).correlate(None)
_CLAIM_NOTICES = Query(
    Notice,
    sa.update(jobs)
    .where(_IS_OWED, jobs.c.id.in_(_owed))
    .values(notify_at=NOW + given("hold", sa.Double), notify_tries=jobs.c.notify_tries + 1)
    .returning(*columns(Notice, jobs, age=NOW - jobs.c.finished_at)),
)


def claim_notices(connection: sa.Connection, hold: float) -> Sequence[Notice]:
    """Ended jobs that the webhook has not heard of. Other beats leave them for `hold` seconds."""
    return _CLAIM_NOTICES.all(connection, hold=hold)


def settle_notice(connection: sa.Connection, job_id: str, again_in: float | None) -> None:
    owed = sa.update(jobs).where(jobs.c.id == job_id, jobs.c.notify_at.is_not(None))
    connection.execute(owed.values(notify_at=None if again_in is None else NOW + again_in))
