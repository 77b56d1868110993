"""Runs a job in this process with no broker, through the same ledger and serialization."""

import math
import os
import secrets
import time
from contextlib import suppress

from nightmill.storage import dispatch, history
from nightmill.storage.ledger import attempts
from nightmill.storage.store import Store
from nightmill.workers.runner import ChunkFailed, Runner


def run_inline(store: Store, job_id: str, timeout: float | None = None) -> None:
    """Nothing renews a lease or enforces a time limit here, and back-off is skipped."""
    worker = f"inline-{os.getpid()}-{secrets.token_hex(2)}"
    runner = Runner(store, worker, lease=86_400)
    give_up = time.monotonic() + (math.inf if timeout is None else timeout)
    try:
        while time.monotonic() < give_up:
            with store.db.read() as connection:
                if history.summary(connection, job_id)["finished_at"]:
                    return
                chunk_id = dispatch.first_of(connection, job_id)
            if chunk_id is None:
                attempts.sweep(store.db, without_back_off=job_id)
                time.sleep(0.01)
            else:
                with suppress(ChunkFailed):
                    runner.run(chunk_id, dispatch.job_route(job_id))
    finally:
        attempts.release(store.db, worker)
