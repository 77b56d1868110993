"""The thread in a worker's main process that renews leases, stops chunks, sweeps and sends.

It runs beside the pool, so it never queues behind chunks and no busy step can starve it.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

import psutil

from nightmill.storage import dispatch
from nightmill.storage.dispatch import Message
from nightmill.storage.ledger import attempts
from nightmill.storage.store import Store
from nightmill.storage.urls import without_passwords
from nightmill.workers.folder_broker import clear_abandoned

_TICK_SECONDS = 0.1
_TIDY_SECONDS = 60
logger = logging.getLogger(__name__)


class Keeper(threading.Thread):
    def __init__(
        self,
        store: Store,
        worker: str,
        routes: Sequence[str],
        send: Callable[[Sequence[Message]], None],
        parent: int | None,
    ) -> None:
        super().__init__(daemon=True)
        self._db, self._settings = store.db, store.settings
        self._worker, self._routes, self._send, self._parent = worker, routes, send, parent
        self._awake, self._busy = threading.Lock(), threading.RLock()
        self._renewed_at = self._sweep_from = self._tidied_at = -float("inf")

    def run(self) -> None:
        while True:
            if self._parent and os.getppid() != self._parent:
                self.leave()
            try:
                with self._awake:
                    self._tick()
            except Exception as error:  # the database or the broker is away; it will be back
                logger.warning("Waiting: %s", without_passwords(str(error)))
                time.sleep(0.5)
            time.sleep(_TICK_SECONDS)

    def pause(self) -> None:
        self._awake.acquire()
        self._db.close()

    def resume(self) -> None:
        self._awake.release()

    def _tick(self) -> None:
        lease = self._settings.lease_seconds
        with self._busy:
            if time.monotonic() - self._renewed_at > min(lease / 8, 1):
                self._renew(lease)
                self._supervise()
                if time.monotonic() > self._sweep_from:
                    attempts.sweep(self._db)
            with self._db.read() as connection:
                wanting = [route for route in self._routes if dispatch.has_work(connection, route)]
        for route in wanting:
            with self._db.write() as connection:
                chunks = dispatch.take(connection, route)
            self._send(chunks)
        if time.monotonic() - self._tidied_at > _TIDY_SECONDS:
            self._tidied_at = time.monotonic()
            clear_abandoned(self._settings.home / "broker")

    def _renew(self, lease: float) -> None:
        dispatch.renew(self._db, self._worker, self._routes, self._settings.concurrency, lease)
        now = time.monotonic()
        if now - self._renewed_at > lease / 2:
            # What kept this worker from the database may have kept the others too.
            self._sweep_from = now + lease / 4
        self._renewed_at = now

    def _supervise(self) -> None:
        with self._db.read() as connection:
            held = dispatch.held_by(connection, self._worker)
        for chunk in held:
            process = _pool_process(chunk.pid)
            if process is None:
                reason = "Its process died: it crashed, was killed or ran out of memory."
            elif chunk.job_ended:
                reason = "Its job has ended."
            elif chunk.seconds > chunk.time_limit:
                reason = f"It ran past its time limit of {chunk.time_limit:g} s."
            else:
                continue
            with self._db.write() as connection:
                # Killed under the row's lock, so the process cannot have moved on to another chunk.
                if attempts.fail(connection, chunk, reason) and process:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()

    def leave(self) -> NoReturn:
        """Stops at once and hands the running chunks back, with no attempt used up."""
        try:
            self._busy.acquire(timeout=5)
            children = psutil.Process().children(recursive=True)
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            psutil.wait_procs(children, timeout=2)
            dispatch.sign_off(self._db, self._worker)
            attempts.release(self._db, self._worker)
        finally:
            os._exit(0)


def _pool_process(pid: int) -> psutil.Process | None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.ppid() == os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
