"""Claims, runs and commits chunks in this process. It knows nothing of the broker."""

import os
import time
import traceback
from collections.abc import Sequence
from functools import lru_cache, partial

from nightmill.storage import history
from nightmill.storage.dispatch import Message
from nightmill.storage.errors import DataError, NightmillError, NotFound, patiently
from nightmill.storage.history import StoredJob
from nightmill.storage.ledger import attempts, jobs
from nightmill.storage.ledger.attempts import Claim
from nightmill.storage.store import Store
from nightmill.storage.urls import without_passwords
from nightmill.tasks.engine import catalogue
from nightmill.tasks.engine.code_version import code_version
from nightmill.tasks.engine.context import Context, using
from nightmill.tasks.engine.flow import AnyJob
from nightmill.workers.flows import Flows, job_info


class Runner:
    def __init__(self, store: Store, worker: str, lease: float) -> None:
        self._store, self._db = store, store.db
        self._holder = attempts.Holder(worker, os.getpid(), lease)
        self._flows = Flows(store)
        self._job = lru_cache(maxsize=64)(self._load_job)

    def run(self, chunk_id: int, route: str) -> tuple[str, Sequence[Message]]:
        """Gives a word on what happened, and the chunks to send next."""
        claim = patiently(lambda: attempts.claim(self._db, chunk_id, route, self._holder))
        if claim is None:
            return "not needed any more", ()
        to_send: Sequence[Message] = ()
        notes = attempts.Notes()
        try:
            job = patiently(partial(self._job, claim.job_id))
            kind = self._kind(job)
            flow: Claim | None = claim
            finished = None
            if claim.step != jobs.FLOW:
                flow, to_send, finished = self._run_step(claim, kind, job, notes)
            if flow is not None:
                claim, notes = flow, attempts.Notes()
                to_send = self._flows.advance(flow, kind, job, finished)
        except attempts.Refused:
            patiently(lambda: attempts.release(self._db, self._holder.worker, self._holder.pid))
            return "too late to commit", ()
        except (Exception, SystemExit) as error:
            self._record_failure(claim, error, notes)
            raise ChunkFailed(_describe(error)) from None
        return "done", to_send

    def _load_job(self, job_id: str) -> StoredJob:
        with self._db.read() as connection:
            return history.job(connection, job_id)

    def _kind(self, job: StoredJob) -> AnyJob:
        try:
            return catalogue.find_job(self._store.settings, job.job)
        except NotFound:  # another worker may have it, so this is worth a retry
            raise NightmillError(
                f"Worker {self._holder.worker} does not know the job '{job.job}'. "
                "Start it with NIGHTMILL_JOBS naming the job's module."
            ) from None

    def _run_step(
        self, claim: Claim, kind: AnyJob, job: StoredJob, notes: attempts.Notes
    ) -> attempts.Committed:
        if (step := self._flows.step_of(claim, kind, job)) is None:
            raise NightmillError(
                f"Worker {self._holder.worker} has no step {claim.step}. If the code has changed, "
                "upgrade every worker and `retry` the job."
            )
        with using(Context(self._store, job_info(job), notes)):
            result = step.run(claim.arguments)
        version = code_version(kind)
        return patiently(
            lambda: attempts.commit(self._db, claim, self._holder, result, version, notes)
        )

    def _record_failure(self, claim: Claim, error: BaseException, notes: attempts.Notes) -> None:
        is_expected = isinstance(error, NightmillError)
        if not is_expected:
            notes.logs.append((time.time(), "error", "".join(traceback.format_exception(error))))
        # A flow is pure, so its own exception would only be raised again.
        in_flow = claim.step == jobs.FLOW and not isinstance(error, OSError)
        final = isinstance(error, DataError) or (in_flow and not is_expected)

        def record() -> None:
            with self._db.write() as connection:
                attempts.fail(connection, claim, _describe(error), final, notes)

        patiently(record)


class ChunkFailed(Exception):
    """The ledger has the failure; this shows it in Flower."""


def _describe(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return f"It ran out of memory. {error}".strip()
    text = str(error) if isinstance(error, NightmillError) else f"{type(error).__name__}: {error}"
    return without_passwords(text[:4000])
