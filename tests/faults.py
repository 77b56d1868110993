"""`python faults.py nightmill worker` runs a worker that breaks at exact moments.

NIGHTMILL_FAULTS says how. Each fault leaves a file of its name in the working folder, and a death
happens only once.
"""

import os
import signal
import sys
import time
from pathlib import Path

from kombu.transport.filesystem import Channel

from nightmill.cli import main
from nightmill.storage.ledger import attempts
from nightmill.workers import app

_FAULTS = os.environ["NIGHTMILL_FAULTS"].split(",")
_MAIN = os.getpid()
_commit, _send = attempts.commit, app.send


def _die_once(fault):
    if fault in _FAULTS:
        try:
            Path(fault).touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)


def commit(*arguments):
    if "s3_away" in _FAULTS and arguments[1].step.endswith("tabulate"):  # next comes publishing
        Path("s3_away").touch()
        while Path("s3_away").exists():
            time.sleep(0.02)
    _die_once("die_before_commit")
    return _commit(*arguments)


def send(celery, chunks):
    if chunks and os.getpid() != _MAIN:
        _die_once("die_before_send")
    if "deliver_twice" in _FAULTS:
        Path("deliver_twice").touch()
        _send(celery, chunks)
    _send(celery, chunks)


def get_table(*arguments):
    """Here the worker holds the locks of both its events and the embedded broker."""
    if os.getpid() == _MAIN and Path("terminate").exists():
        Path("terminate").unlink()
        os.kill(_MAIN, signal.SIGTERM)
    return _get_table(*arguments)


attempts.commit, app.send = commit, send
if "terminated_while_sending" in _FAULTS:
    _get_table, Channel.get_table = Channel.get_table, get_table
sys.argv.pop(0)
main()
