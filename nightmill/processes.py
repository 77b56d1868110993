"""Child processes that never outlive the command that started them."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from nightmill.storage.errors import NightmillError
from nightmill.storage.settings import Settings
from nightmill.storage.urls import without_passwords
from nightmill.tasks.engine.flow import JOBS
from nightmill.workers import reaping


def start(
    module: str, *arguments: str, environment: dict[str, str], output: IO[bytes] | None = None
) -> subprocess.Popen[bytes]:
    # -P keeps files in the user's folder from shadowing libraries. With a session of its own,
    # the child gets no Ctrl-C and is stopped in order instead.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env=environment | {reaping.PARENT: str(os.getpid())},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def stop(*children: subprocess.Popen[bytes]) -> None:
    for child in children:
        child.terminate()
    for child in children:
        try:
            with suppress(subprocess.TimeoutExpired):
                child.wait(10)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


class TemporaryWorker:
    """Takes one job's chunks for as long as someone waits for that job."""

    def __init__(self, settings: Settings, job_id: str, kind: str, output: IO[bytes]) -> None:
        self._settings, self._job_id, self._kind, self._output = settings, job_id, kind, output
        self._starts, self._started_at = 0, 0.0
        self.process: subprocess.Popen[bytes] | None = None

    def keep_running(self) -> None:
        if self.process and self.process.poll() is None:
            return
        if self.process:
            stop(self.process)
        if self._starts == 3:
            raise NightmillError(f"The temporary worker keeps stopping. It said:\n{self._said()}")
        self._started_at = time.monotonic()
        self._starts += 1
        arguments = ("nightmill.workers.worker", self._job_id)
        self.process = start(*arguments, environment=self._environment(), output=self._output)

    def trouble(self) -> str | None:
        """For a worker that has not reported for work."""
        if time.monotonic() - self._started_at < 20:
            return None
        return "The temporary worker has not started. Is the broker up? Try `nightmill doctor`."

    def _said(self) -> str:
        self._output.seek(0)
        return without_passwords(self._output.read().decode(errors="replace")[-2000:])

    def _environment(self) -> dict[str, str]:
        """The settings, and the way to a job's module that this process imported itself."""
        environment = self._settings.environment()
        name = JOBS[self._kind].flow.__module__ if self._kind in JOBS else "nightmill."
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and name != "__main__" and not name.startswith("nightmill."):
            root = Path(file).parents[name.count(".") + file.endswith("__init__.py")]
            path = [*filter(None, [environment.get("PYTHONPATH")]), str(root)]
            environment["PYTHONPATH"] = os.pathsep.join(path)
            environment["NIGHTMILL_JOBS"] += f",{name}"
        return environment


@contextmanager
def temporary_worker(settings: Settings, job_id: str, kind: str) -> Iterator[TemporaryWorker]:
    with tempfile.TemporaryFile() as output:
        worker = TemporaryWorker(settings, job_id, kind, output)
        try:
            yield worker
        finally:
            if worker.process:
                stop(worker.process)
