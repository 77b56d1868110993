"""Starts a Celery worker with its keeper. Run as a module, it is a temporary worker."""

import gc
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from celery import signals
from celery.worker.consumer import Consumer

from nightmill.storage import dispatch
from nightmill.storage.errors import patiently
from nightmill.storage.settings import Settings
from nightmill.storage.store import Store
from nightmill.workers.app import app, configure, send
from nightmill.workers.keeper import Keeper

# Parallelism comes from chunks. One thread each also makes results repeat exactly.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
# torch keeps a kernel for each batch shape, which by default adds up to a gigabyte a process.
FEW_KERNELS = dict.fromkeys(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "32")


class BatchingConsumer(Consumer):  # type: ignore[misc]
    """Sends Flower's events ten times a second, and not twice for every chunk."""

    _flush_at = 0.0  # a time and not a flag, since a reconnection clears the timer

    def on_send_event_buffered(self) -> None:
        if time.monotonic() > self._flush_at:
            self._flush_at = time.monotonic() + 0.1
            self.timer.call_after(0.1, self.flush_events)

    def flush_events(self) -> None:
        if self.event_dispatcher:
            self.event_dispatcher.flush()


def _if_in(pid: int, action: Callable[[], object]) -> Callable[[], object]:
    """Children inherit a fork's hooks, and steps fork too."""
    return lambda: os.getpid() == pid and action()


def serve(settings: Settings, routes: Sequence[str], parent: int | None = None) -> None:
    """With `parent`, the worker leaves when that process has gone."""
    os.environ.update(settings.environment() | ONE_THREAD | FEW_KERNELS)
    store = patiently(lambda: Store(settings))
    configure(app, settings)
    name = f"worker-{secrets.token_hex(3)}@{socket.gethostname()}"
    keeper = Keeper(store, name, routes, partial(send, app), parent)

    # The pool is forked, which is safe only while this process runs no step and its other thread
    # holds no lock or connection.
    forking = partial(_if_in, os.getpid())
    os.register_at_fork(before=forking(keeper.pause), after_in_parent=forking(keeper.resume))
    gc.freeze()

    def start(**_: Any) -> None:
        keeper.start()

    def leave(**_: Any) -> None:
        try:
            worker.consumer.flush_events()
        finally:
            keeper.leave()

    signals.worker_ready.connect(start)
    signals.worker_shutting_down.connect(leave)
    signals.worker_shutdown.connect(leave)
    worker = app.Worker(
        consumer_cls=BatchingConsumer,
        hostname=name,
        queues=list(routes),
        concurrency=settings.concurrency,
        loglevel="WARNING",
        quiet=True,
        without_gossip=True,
        without_mingle=True,
    )
    worker.start()


if __name__ == "__main__":
    serve(Settings(), [dispatch.job_route(sys.argv[1])], parent=int(sys.argv[2]))
