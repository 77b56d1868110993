"""What a cell says, whichever way it is typed."""

import re
import unicodedata
from datetime import date, datetime
from typing import Any


def folded(name: str) -> str:
    """Equal for headers that differ only in case, spaces, underscores or character width."""
    return re.sub(r"[\s_\u200b\ufeff]+", "", unicodedata.normalize("NFKC", name)).casefold()


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else str(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, list | tuple):
        return "|".join(map(cell_text, value))
    return value.isoformat() if isinstance(value, date) else str(value)
