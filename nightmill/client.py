"""The Python interface. The command line and the web server go through it too."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from nightmill.processes import temporary_worker
from nightmill.storage import dispatch, history, ledger, registry, results
from nightmill.storage.database import Unreachable
from nightmill.storage.errors import DataError, NightmillError
from nightmill.storage.settings import Settings
from nightmill.storage.store import Store
from nightmill.tasks import catalogue, submission
from nightmill.tasks.flow import Job

if TYPE_CHECKING:
    import pandas as pd

    from nightmill.scheduler.controls import Schedules

_EVERYTHING = 2**30


class JobFailed(NightmillError):
    """The job that was waited for failed or was cancelled."""


class Client:
    """Keywords override the NIGHTMILL_* settings: `Client(home="…")`.

    With `inline=True`, `wait()` runs the job in this process with no broker, as tests want.
    """

    def __init__(self, *, inline: bool = False, **settings: Any) -> None:
        self.store = Store(Settings(**settings))
        self.inline = inline
        self.models = Models(self.store)

    @cached_property
    def schedules(self) -> Schedules:
        from nightmill.scheduler.controls import Schedules

        return Schedules(self.store)

    def kinds(self) -> dict[str, Job]:
        return catalogue.all_jobs(self.store.settings)

    def submit(self, job: str | Job, /, **params: Any) -> Handle:
        """Raises DataError, and queues nothing, if the parameters or the input are wrong."""
        new = submission.prepare(self.store, job if isinstance(job, str) else job.kind, params)
        with self.store.db.write() as session:
            job_id = ledger.submit(session, new)
            stored = history.job(session, job_id, "job, name, params")
        if tuple(stored) != (new.job, new.name, new.params) and '"query":{' not in new.params:
            raise DataError(
                f"Job {job_id} has the idempotency key '{new.idempotency_key}' with other "
                "parameters or input. Use a new key."
            )
        return Handle(self, job_id)

    def job(self, job_id: str) -> Handle:
        with self.store.db.read() as session:
            return Handle(self, history.job(session, job_id, "id").id)

    def jobs(
        self,
        limit: int = 50,
        offset: int = 0,
        *,
        state: str | None = None,
        job: str | None = None,
        name: str | None = None,
        schedule: str | None = None,
    ) -> list[dict[str, Any]]:
        """Newest first."""
        with self.store.db.read() as session:
            filters = {"state": state, "job": job, "name": name, "schedule": schedule}
            return history.newest(session, limit, offset, **filters)

    def workers(self) -> list[dict[str, Any]]:
        with self.store.db.read() as session:
            return [worker._asdict() for worker in dispatch.live_workers(session)]


class Handle:
    def __init__(self, client: Client, job_id: str) -> None:
        self.id = job_id
        self.artifacts = client.store.artifacts
        self._client, self._db = client, client.store.db

    def __repr__(self) -> str:
        return f"<job {self.id}: {self.state}>"

    def summary(self) -> dict[str, Any]:
        """State and progress; cheap enough to poll."""
        with self._db.read() as session:
            return history.summary(session, self.id)

    def details(self) -> dict[str, Any]:
        """The summary with the result, parameters, tables, code versions and warnings."""
        with self._db.read() as session:
            return history.details(session, self.id)

    @property
    def state(self) -> str:
        return str(self.summary()["state"])

    @property
    def result(self) -> Any:
        return self.details()["result"]

    @property
    def error(self) -> str | None:
        error: str | None = self.summary()["error"]
        return error

    def wait(
        self,
        timeout: float | None = None,
        on_progress: Callable[[dict[str, Any]], None] | None = None,
    ) -> Self:
        """Starts temporary workers if none is alive. Raises JobFailed or TimeoutError."""
        if self._client.inline:
            from nightmill.workers.inline import run_inline

            run_inline(self._client.store, self.id, timeout)
            job = self.summary()
        else:
            job = self._follow(math.inf if timeout is None else timeout, on_progress)
        if not job["finished_at"]:
            raise TimeoutError(f"Job {self.id} is still {job['state']} after {timeout} s.")
        if job["state"] != "succeeded":
            raise JobFailed(f"Job {self.id} {job['state']}: {job['error']}")
        return self

    def _follow(
        self, timeout: float, on_progress: Callable[[dict[str, Any]], None] | None
    ) -> dict[str, Any]:
        started, job = time.monotonic(), self.summary()
        next_look, hold_up = started, None
        with temporary_worker(self._client.store.settings, self.id, job["job"]) as worker:
            while not job["finished_at"] and time.monotonic() - started < timeout:
                with suppress(Unreachable), self._db.read() as session:
                    job = history.summary(session, self.id)
                    if time.monotonic() >= next_look and not job["finished_at"]:
                        next_look = time.monotonic() + 1
                        served = {found.route for found in dispatch.live_workers(session)}
                        if served & {job["queue"], dispatch.job_route(self.id)}:
                            hold_up = history.hold_up(session, job)
                        else:
                            worker.keep_running()
                            hold_up = worker.trouble()
                if on_progress:
                    on_progress(job | {"hold_up": hold_up})
                if not job["finished_at"]:
                    time.sleep(min(0.02 + (time.monotonic() - started) / 200, 0.25))
        return job

    def cancel(self) -> Self:
        ledger.cancel(self._db, self.id)
        return self

    def retry(self) -> Self:
        ledger.retry(self._db, self.id)
        return self

    def table(self, name: str, offset: int = 0, limit: int = _EVERYTHING) -> pd.DataFrame:
        if (state := self.state) != "succeeded":
            raise DataError(f"Job {self.id} is {state}; tables appear when a job has succeeded.")
        with self._db.read() as session:
            return results.read(session, self.id, name, offset, limit)

    def report(self) -> dict[str, Any] | None:
        """The answer, charts and tables of the job's page, as data."""
        with self._db.read() as session:
            report: dict[str, Any] | None = json.loads(
                history.job(session, self.id, "report").report or "null"
            )
        return report

    def logs(self, limit: int = _EVERYTHING, offset: int = 0) -> list[dict[str, Any]]:
        with self._db.read() as session:
            return history.logs(session, self.id, limit, offset)

    def chunks(self, limit: int = _EVERYTHING, offset: int = 0) -> list[dict[str, Any]]:
        with self._db.read() as session:
            return history.chunks(session, self.id, limit, offset)

    def metrics(self) -> dict[str, list[tuple[float, float | None]]]:
        with self._db.read() as session:
            return history.metrics(session, self.id)


class Models:
    def __init__(self, store: Store) -> None:
        self._db = store.db

    def list(self, limit: int = _EVERYTHING, offset: int = 0) -> list[dict[str, Any]]:
        with self._db.read() as session:
            return registry.listing(session, limit, offset)

    def promote(self, family: str, version: int, name: str = "default") -> None:
        with self._db.write() as session:
            registry.promote(session, family, name, version)

    def rollback(self, family: str, name: str = "default") -> int:
        """Gives the version that is the champion again. It stays so until `release`."""
        with self._db.write() as session:
            return registry.roll_back(session, family, name)

    def release(self, family: str, name: str = "default") -> None:
        with self._db.write() as session:
            registry.release(session, family, name)

    def challenge(self, family: str, version: int, share: float, name: str = "default") -> None:
        with self._db.write() as session:
            registry.challenge(session, family, name, version, share)
