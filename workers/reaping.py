"""Linux's ways to make sure that no process outlives the one that needed it."""

import ctypes
import os
import signal
from contextlib import suppress

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
PARENT = "NIGHTMILL_PARENT"  # the process id that a service is to die with


def _prctl(option: int, value: int) -> None:
    with suppress(AttributeError):  # not Linux
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def die_with(parent: int, ending: signal.Signals = signal.SIGTERM) -> None:
    _prctl(_SET_PARENT_DEATH_SIGNAL, ending)
    if os.getppid() != parent:  # it has gone already
        os.kill(os.getpid(), ending)


def die_with_starter() -> None:
    if parent := os.environ.pop(PARENT, None):
        die_with(int(parent))


def adopt_orphans() -> None:
    """Descendants whose parents die become this process's children, and so stay within reach."""
    _prctl(_SET_CHILD_SUBREAPER, 1)
