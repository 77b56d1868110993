"""Errors whose text is meant for the user."""

import difflib
import logging
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
OUTAGE_SECONDS = 600
logger = logging.getLogger(__name__)


class NightmillError(Exception):
    """Shown as its message alone, with no traceback."""


class DataError(NightmillError, ValueError):
    """The input is wrong. Trying again cannot help, so the job fails at once."""


class NotFound(DataError):
    """No job, table, model or schedule has that name."""


class FileMissing(DataError):
    """An input is not there, or not yet whole. It may be later."""


class Unreachable(NightmillError):
    """The database or the artifact store is down, busy or full. It may be back soon."""


def patiently(action: Callable[[], T], seconds: float = OUTAGE_SECONDS) -> T:
    """Waits out an outage, so that finished work is not thrown away."""
    give_up, pause = time.monotonic() + seconds, 0.05
    while True:
        try:
            return action()
        except Unreachable as error:
            if time.monotonic() >= give_up:
                raise
            logger.warning("Waiting. %s", error)
            time.sleep(pause := min(2 * pause, 2))


def near_match(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or lists them."""
    by_folded = {option.casefold(): option for option in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    if close:
        return f"Did you mean '{by_folded[close[0]]}'?"
    names = list(by_folded.values())
    listed = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
    return f"There are: {listed}." if names else "There are none."
