"""Turns due times into jobs, exactly once however many beats run."""

import logging
import re
import secrets
from collections import deque
from dataclasses import replace
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from nightmill.scheduler import schedules
from nightmill.scheduler.schedules import Entry, Schedule
from nightmill.storage import schedule_state
from nightmill.storage.errors import DataError, NightmillError, Unreachable
from nightmill.storage.ledger import jobs
from nightmill.storage.ledger.jobs import NewJob
from nightmill.storage.reading.source import fill
from nightmill.storage.store import Store
from nightmill.storage.urls import without_passwords
from nightmill.tasks.engine import catalogue, parameters, submission

MAX_RUNS_AT_ONCE = 1000
_HANDOVER_SECONDS = 5  # a schedule checked this recently by any beat has had no downtime
_LATE_SECONDS = 300  # a beat that was alive but this late, as on a sleeping laptop, missed it
Run = list[tuple[NewJob, str | None]]  # each job, and why it was refused
logger = logging.getLogger(__name__)


def run_key(name: str, due: datetime) -> str:
    return f"schedule/{name}/{due.timestamp():.0f}"


def prepare_run(store: Store, name: str, schedule: Schedule, due: datetime) -> Run:
    run: Run = []
    next_due = next((later.timestamp() for later in schedule.times_after(due.timestamp())), None)
    for position, entry in enumerate(schedule.entries):
        refusal = None
        try:
            # An earlier job, of this run or the last, may make the model that this one needs.
            new = submission.prepare(
                store, entry.job, _params(store, entry, due), due, name, run_check=False
            )
        except Unreachable:
            raise
        except Exception as error:
            refusal = str(error) if isinstance(error, NightmillError) else repr(error)
            new = NewJob(
                entry.job, "{}", "", str(entry.params.get("name", "default")), schedule=name
            )
        key = f"{run_key(name, due)}/{position}"
        run.append(
            (replace(new, as_of=due.timestamp(), next_due=next_due, idempotency_key=key), refusal)
        )
    return run


def _params(store: Store, entry: Entry, due: datetime) -> dict[str, Any]:
    inputs = parameters.file_options(catalogue.find_job(store.settings, entry.job))
    times = submission.time_values(due)

    def resolved(value: Any, is_input: bool) -> Any:
        if isinstance(value, list):
            return [resolved(one, is_input) for one in value]
        if not isinstance(value, str) or re.match(r"sql:|source:|[\w+]+://", value):
            return value
        value = fill(value, times)
        return store.settings.config.parent / Path(value).expanduser() if is_input else value

    return {k: resolved(v, k.replace("-", "_") in inputs) for k, v in entry.params.items()}


def submit_run(connection: sa.Connection, name: str, schedule: Schedule, run: Run) -> list[str]:
    ahead = (
        None if schedule.overlap == "alongside" else schedule_state.unfinished_job(connection, name)
    )
    ids: list[str] = []
    for new, refusal in run:
        new = replace(new, after_job=ids[-1] if ids else ahead, needs_success=bool(ids))
        ids.append(jobs.submit(connection, new, refusal))
    return ids


def submit_now(store: Store, name: str, schedule: Schedule) -> list[str]:
    run = prepare_run(store, name, schedule, datetime.now(schedule.zone))
    unique = secrets.token_hex(4)
    run = [
        (replace(new, idempotency_key=f"{new.idempotency_key}/{unique}"), why) for new, why in run
    ]
    with store.db.write() as connection:
        return submit_run(connection, name, schedule, run)


def _reason_to_skip(
    connection: sa.Connection, name: str, schedule: Schedule, run: Run
) -> str | None:
    if schedule.overlap == "skip" and (going := schedule_state.unfinished_job(connection, name)):
        return f"job {going} was still going"
    if schedule.skip_unchanged:
        last = schedule_state.last_jobs(connection, name, len(run))
        is_sound = all(job.state not in ("failed", "cancelled") for job in last)
        before, now = [_work(job) for job in reversed(last)], [_work(new) for new, _ in run]
        if is_sound and before == now and not any(reads_query for *_, reads_query in now):
            return "its inputs had not changed"
    return None


def _work(job: NewJob | schedule_state.ScheduledJob) -> tuple[str, str, Any, bool]:
    return job.job, job.name, *submission.fingerprint(job.params)


class Launcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._started: float | None = None
        self._schedules: dict[str, Schedule | str] = {}
        self._reported: set[str] = set()

    def tick(self, now: float) -> None:
        self._started = self._started or now
        try:
            self._schedules = schedules.load(self._store.settings)
        except DataError as error:  # a half-saved edit must not stop the last good schedules
            self._report(str(error))
        for name, schedule in self._schedules.items():
            try:
                if isinstance(schedule, str):
                    raise DataError(schedule)
                for due in self._due_times(name, schedule, now):
                    self._launch(name, schedule, due)
                with self._store.db.write() as connection:
                    schedule_state.mark_handled(connection, name, now)
            except Unreachable:
                raise
            except Exception as error:
                self._report(f"Schedule {name} cannot run: {without_passwords(str(error))}")

    def _report(self, problem: str) -> None:
        if problem not in self._reported:
            self._reported.add(problem)
            logger.error("%s", problem)

    def _due_times(self, name: str, schedule: Schedule, now: float) -> list[datetime]:
        with self._store.db.write() as connection:
            state = schedule_state.enrol(connection, name, schedule.timing, now)
        if state.paused:
            return []
        assert self._started is not None
        is_handover = self._started - state.checked_at < _HANDOVER_SECONDS
        watched_from = max(now - _LATE_SECONDS, 0 if is_handover else self._started)
        missed: deque[datetime] = deque(
            maxlen={"none": 0, "latest": 1, "all": MAX_RUNS_AT_ONCE}[schedule.missed]
        )
        on_time, missed_count = [], 0
        for due in takewhile(
            lambda due: due.timestamp() <= now, schedule.times_after(state.handled_until)
        ):
            if due.timestamp() >= watched_from:
                on_time.append(due)
            else:
                missed.append(due)
                missed_count += 1
        if missed_count > len(missed):
            with self._store.db.write() as connection:
                note = (
                    f"Left out {missed_count - len(missed)} due times missed while beat was down."
                )
                schedule_state.set_note(connection, name, note)
        return [*missed, *on_time]

    def _launch(self, name: str, schedule: Schedule, due: datetime) -> None:
        run = prepare_run(self._store, name, schedule, due)
        with self._store.db.write() as connection:
            if not schedule_state.mark_handled(connection, name, due.timestamp()):
                return  # another beat was first
            if reason := _reason_to_skip(connection, name, schedule, run):
                schedule_state.set_note(
                    connection, name, f"Skipped {due:%Y-%m-%d %H:%M:%S}: {reason}."
                )
            else:
                ids = submit_run(connection, name, schedule, run)
                logger.info("Schedule %s, due %s: %s", name, due, ", ".join(ids))
