"""What people can do with schedules: `Client().schedules`."""

from datetime import date, datetime, timedelta
from itertools import islice, takewhile
from typing import Any

import sqlalchemy as sa

from nightmill.scheduler import launching, schedules
from nightmill.scheduler.schedules import Schedule
from nightmill.storage import schedule_state
from nightmill.storage.errors import DataError, NotFound, near_match
from nightmill.storage.history import timestamp
from nightmill.storage.store import Store

Records = list[dict[str, Any]]
Ids = list[str]
_BEAT_SILENCE_SECONDS = 60


class Schedules:
    def __init__(self, store: Store) -> None:
        self._store, self._db = store, store.db

    def _find(self, name: str) -> Schedule:
        known = schedules.load(self._store.settings)
        if name not in known:
            config = self._store.settings.config
            raise NotFound(f"{config} has no schedule '{name}'. {near_match(name, known)}")
        if isinstance(schedule := known[name], str):
            raise DataError(f"Schedule {name} cannot run: {schedule}")
        return schedule

    def list(self) -> Records:
        with self._db.read() as connection:
            states, now = schedule_state.states(connection), schedule_state.now(connection)
            found = []
            for name, schedule in schedules.load(self._store.settings).items():
                state, is_sound = states.get(name), isinstance(schedule, Schedule)
                record: dict[str, Any] = {"name": name, "jobs": [], "timing": None, "next": []}
                record |= {"paused": bool(state and state.paused), "note": state and state.note}
                if isinstance(schedule, Schedule):
                    upcoming = islice(schedule.times_after(now), 0 if record["paused"] else 3)
                    record["jobs"] = [entry.job for entry in schedule.entries]
                    record["timing"] = schedule.timing
                    record["next"] = [due.isoformat() for due in upcoming]
                record["error"] = None if is_sound else schedule
                record["last"] = _last_outcome(connection, name, len(record["jobs"]) or 1)
                succeeded_at = schedule_state.last_success(connection, name)
                record["last_success"] = succeeded_at and timestamp(succeeded_at)
                found.append(record)
        return found

    def beat_is_alive(self) -> bool:
        with self._db.read() as connection:
            silence = schedule_state.seconds_since_beat(connection)
        return silence is not None and silence < _BEAT_SILENCE_SECONDS

    def pause(self, name: str) -> None:
        self._set_paused(name, True)

    def resume(self, name: str) -> None:
        self._set_paused(name, False)

    def _set_paused(self, name: str, paused: bool) -> None:
        timing = self._find(name).timing
        with self._db.write() as connection:
            schedule_state.enrol(connection, name, timing, schedule_state.now(connection))
            schedule_state.set_paused(connection, name, paused)

    def run_now(self, name: str) -> Ids:
        return launching.submit_now(self._store, name, self._find(name))

    def backfill(self, name: str, start: str, end: str, dry_run: bool = False) -> Records:
        """Runs each past due time from `start` to `end` that has no run or a failed one."""
        schedule = self._find(name)
        first, last = _moment(schedule, start, False), _moment(schedule, end, True)
        if last < first:
            raise DataError(f"The range ends ({end}) before it starts ({start}).")
        last = min(last, datetime.now().timestamp())
        within = takewhile(lambda due: due.timestamp() <= last, schedule.times_after(first - 0.5))
        times = [*islice(within, launching.MAX_RUNS_AT_ONCE + 1)]
        if len(times) > launching.MAX_RUNS_AT_ONCE:
            raise DataError(f"A backfill takes up to {launching.MAX_RUNS_AT_ONCE:,} due times.")
        return [self._backfill_one(name, schedule, due, dry_run) for due in times]

    def _backfill_one(
        self, name: str, schedule: Schedule, due: datetime, dry_run: bool
    ) -> dict[str, Any]:
        keys = [f"{launching.run_key(name, due)}/{at}" for at in range(len(schedule.entries))]
        with self._db.read() as connection:
            existing = schedule_state.jobs_with_keys(connection, keys)
        failed = [job.id for job in existing if job.state in ("failed", "cancelled")]
        ids, action = [job.id for job in existing], "has a run already"
        if failed or not existing:
            ids, action = [], "would run"
        if action == "would run" and not dry_run:
            run = launching.prepare_run(self._store, name, schedule, due)
            with self._db.write() as connection:
                for job_id in failed:
                    schedule_state.free_key(connection, job_id)
                ids, action = launching.submit_run(connection, name, schedule, run), "submitted"
        return {"due": due.isoformat(), "action": action, "jobs": ids}


def _moment(schedule: Schedule, text: str, is_end: bool) -> float:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        raise DataError(f"'{text}' is not a date. Write 2026-01-31 or 2026-01-31T02:00.") from None
    if is_end and len(str(text)) <= len(str(date.max)):
        moment += timedelta(days=1, seconds=-1)
    return schedule.localised(moment).timestamp()


def _last_outcome(
    connection: sa.Connection, name: str, jobs_in_a_run: int
) -> dict[str, Any] | None:
    """The last run's first job that has not succeeded, or else its last."""
    jobs = schedule_state.last_jobs(connection, name, jobs_in_a_run)
    if not jobs:
        return None
    run = [job for job in reversed(jobs) if job.as_of == jobs[0].as_of]
    job = next((job for job in run if job.state != "succeeded"), run[-1])
    return {"id": job.id, "state": job.state, "due": timestamp(job.as_of), "error": job.error}
