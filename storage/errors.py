"""Errors whose text is meant for the user."""

import difflib
import re
from collections.abc import Iterable

_PASSWORD = re.compile(
    r"(?<=://)([^/\s:@]*:)[^\s/]*(?=@)|(\b(?:password|passwd|pwd|secret|token)=)[^\s&;]+", re.I
)


class NightmillError(Exception):
    """Shown as its message alone, with no traceback."""


class DataError(NightmillError, ValueError):
    """The input is wrong. Trying again cannot help, so the job fails at once."""


class NotFound(DataError):
    """No job, table, model or schedule has that name."""


def near_match(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or lists them."""
    by_folded = {option.casefold(): option for option in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    if close:
        return f"Did you mean '{by_folded[close[0]]}'?"
    names = list(by_folded.values())
    listed = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
    return f"There are: {listed}." if names else "There are none."


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(lambda match: f"{match[1] or match[2]}***", text)
