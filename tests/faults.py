"""Breaks a worker at exact moments. NIGHTMILL_JOBS loads it and NIGHTMILL_FAULTS says how.

Each fault leaves a file of its name in the working folder; a death happens only once.
"""

import os
import signal
from pathlib import Path

from nightmill.storage import ledger
from nightmill.workers import app

_FAULTS = os.environ["NIGHTMILL_FAULTS"].split(",")
_commit, _send = ledger.commit, app.send


def _die_once(fault):
    if fault in _FAULTS:
        try:
            Path(fault).touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)


def commit(*arguments):
    _die_once("die_before_commit")
    return _commit(*arguments)


def send(celery, chunks):
    if chunks:
        _die_once("die_before_send")
    if "deliver_twice" in _FAULTS:
        Path("deliver_twice").touch()
        _send(celery, chunks)
    _send(celery, chunks)


ledger.commit, app.send = commit, send
