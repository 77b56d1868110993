"""The processes in which a pool process runs jobs' code. It runs none itself, so it can fork.

A user's job gets fresh ones, so it has the newest code and leaves nothing to the next job.
Built-in jobs share one, which keeps their libraries loaded.
"""

import faulthandler
import importlib
import logging
import multiprocessing.process
import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

import psutil

from nightmill.storage import history
from nightmill.storage.errors import NightmillError, NotFound
from nightmill.storage.store import Store
from nightmill.tasks.engine import catalogue
from nightmill.tasks.engine.context import IN_A_STEP
from nightmill.workers import reaping
from nightmill.workers.executor import Done, Executor, Failed, Reply, Request
from nightmill.workers.journal import Journal, LoggingHandler
from nightmill.workers.preloading import load_lightgbm_alone

# Parallelism comes from chunks. One thread each also makes results repeat exactly.
THREAD_COUNTS = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)  # fmt: skip
# torch keeps a kernel for each batch shape, which by default adds up to a gigabyte a process.
_FEW_KERNELS = dict.fromkeys(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "32")
_PROCESSES_KEPT = 4
_TICK_SECONDS = 0.25
_MAIN_PROCESS = multiprocessing.current_process()
_DEATHS = {
    signal.SIGKILL: "it was killed, as the system does to one that runs out of memory",
    signal.SIGSEGV: "it crashed with a segmentation fault",
}


class JobProcesses:
    def __init__(self, store: Store, worker: str) -> None:
        self._store, self._worker = store, worker
        self._kept: dict[tuple[str, int, int], _JobProcess] = {}
        self._last: tuple[str, int, int] | None = None

    def answer(self, request: Request, journal: Journal, tick: Callable[[], None]) -> Reply:
        """`tick` is called a few times a second. If it raises, all that the code started ends."""
        claim, job, newest = request
        is_own = not catalogue.is_built_in(job.job)
        key = (job.id, claim.retries, claim.threads) if is_own else ("", 0, claim.threads)
        key = self._last if newest and self._last else key  # a flow goes on where its step ran
        process = self._kept.pop(key, None)
        for other in list(self._kept):  # idle ones still hold their memory
            if claim.memory or len(self._kept) >= _PROCESSES_KEPT or self._kept[other].has_ended():
                self._kept.pop(other).end()
        if process is None or process.has_ended():
            process = _JobProcess(self._store, self._worker, job.id if is_own else None, key[2])
        try:
            reply = process.answer(request, journal, tick)
        except BaseException:
            process.end(journal)
            raise
        if is_own and isinstance(reply, Exception):
            process.end(journal)
        else:
            self._kept[key] = process
        self._last = key if isinstance(reply, Done) else None
        return reply


class _JobProcess:
    """Two processes: one runs the code, and its parent only ends whatever that one leaves."""

    def __init__(self, store: Store, worker: str, job_id: str | None, threads: int) -> None:
        self._channel, theirs = Pipe()
        self._output, writing = os.pipe()
        self._status: int | None = None
        store.db.close()  # no connection may cross a fork
        parent = os.getpid()
        if not (pid := os.fork()):
            _guard(parent, lambda: _serve(store, worker, job_id, threads, theirs, writing))
        self._pid = pid
        theirs.close()
        os.close(writing)
        os.set_blocking(self._output, False)
        self._events = select.poll()
        for file in (self._channel.fileno(), self._output):
            self._events.register(file, select.POLLIN)

    def answer(self, request: Request, journal: Journal, tick: Callable[[], None]) -> Reply:
        limit, started = request.claim.time_limit, time.monotonic()
        try:
            self._channel.send(request)
            while self._channel.fileno() not in dict(self._events.poll(1000 * _TICK_SECONDS)):
                self._read(journal)
                if time.monotonic() - started > limit:
                    raise Failed(f"It ran past its time limit of {limit:g} s.")
                tick()
            reply: Reply = self._channel.recv()
        except (EOFError, ConnectionError):
            raise Failed(f"Its process died: {self._death()}.") from None
        self._read(journal)
        return reply

    def _read(self, journal: Journal) -> None:
        with suppress(BlockingIOError):
            journal.feed(os.read(self._output, 2**20))  # all that a pipe can hold

    def _death(self) -> str:
        status = self._wait(0) or 0
        if status <= 128:
            return f"it exited with status {status}"
        return _DEATHS.get(
            signal.Signals(status - 128), f"it got {signal.Signals(status - 128).name}"
        )

    def _wait(self, options: int) -> int | None:
        if self._status is None and (found := os.waitpid(self._pid, options))[0]:
            code = os.waitstatus_to_exitcode(found[1])
            self._status = code if code >= 0 else 128 - code
        return self._status

    def has_ended(self) -> bool:
        if has_ended := self._wait(os.WNOHANG) is not None:
            self.end()
        return has_ended

    def end(self, journal: Journal | None = None) -> None:
        if self._status is None:
            os.kill(self._pid, signal.SIGTERM)
            self._wait(0)
        if not self._channel.closed:
            self._read(journal or Journal())
            self._channel.close()
            os.close(self._output)


def _guard(parent: int, serve: Callable[[], None]) -> NoReturn:
    """In a session of its own, so that it outlives even a kill of the worker's process group."""
    status, awaited = 1, {signal.SIGTERM, signal.SIGCHLD}
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        os.setsid()
        reaping.die_with(parent)
        reaping.adopt_orphans()
        guard = os.getpid()
        if not (child := os.fork()):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, awaited)
            reaping.die_with(guard, signal.SIGKILL)
            serve()
            os._exit(0)
        ended: dict[int, int] = {}
        while child not in ended:
            if signal.sigwait(awaited) == signal.SIGTERM:
                os.kill(child, signal.SIGKILL)
            with suppress(ChildProcessError):
                while (found := os.waitpid(-1, os.WNOHANG))[0]:
                    ended[found[0]] = found[1]
        status = os.waitstatus_to_exitcode(ended[child])
        _end_descendants()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status if status >= 0 else 128 - status)


def _end_descendants() -> None:
    with suppress(ChildProcessError):  # none is left
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for process in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
                time.sleep(0.005)


def _serve(
    store: Store, worker: str, job_id: str | None, threads: int, channel: Connection, output: int
) -> None:
    _become_a_script(output, threads)
    if not job_id:
        load_lightgbm_alone()
    executor = Executor(store, worker)
    while True:
        while job_id and not channel.poll(_TICK_SECONDS * 2):
            if _has_ended(store, job_id):
                return
        reply = executor.answer(channel.recv(), output)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        channel.send(reply)


def _has_ended(store: Store, job_id: str) -> bool:
    try:
        with store.db.read() as connection:
            return history.summary(connection, job_id)["finished_at"] is not None
    except NightmillError as error:
        return isinstance(error, NotFound)


def _become_a_script(output: int, threads: int) -> None:
    """Undoes what Celery did to this process, and sends all that it says to the job's log."""
    for stream in (1, 2):
        os.dup2(output, stream)
    sys.stdout, sys.stderr = (
        os.fdopen(stream, "w", 1, "utf-8", "backslashreplace", closefd=False) for stream in (1, 2)
    )
    faulthandler.enable(sys.stderr)
    for name in ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGQUIT"):
        signal.signal(getattr(signal, name), signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # As the handler of last resort, it leaves `basicConfig` to work as it does in a script.
    logging.root.handlers.clear()
    logging.root.setLevel(logging.INFO)
    logging.lastResort = LoggingHandler(output)
    logging.captureWarnings(False)
    # Or it would count as a daemon, which may have no children.
    multiprocessing.process._current_process = _MAIN_PROCESS  # type: ignore[attr-defined]
    os.environ.update(dict.fromkeys(THREAD_COUNTS, str(threads)) | _FEW_KERNELS)
    os.environ.update({IN_A_STEP: "1", "PYTHONUNBUFFERED": "1"})
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # so that a GPU's results repeat
    importlib.invalidate_caches()
