"""Phrases that the terminal and the pages share."""

import json
from datetime import datetime
from typing import Any

from nightmill.storage.registry import Listed
from nightmill.tasks.reports import number


def reading_lines(reading: dict[str, Any]) -> list[str]:
    files = [f"{name} ({how})" for name, how in reading["files"].items()]
    named = ", ".join(files[:5]) + (f" and {len(files) - 5} more files" if len(files) > 5 else "")
    lines = [f"Read {reading['rows']:,} rows from {named}."]
    if dropped := reading["dropped"]:
        lines.append(f"Left out: {'; '.join(f'{why}: {n:,}' for why, n in dropped.items())}.")
    if cells := sum(sum(counts.values()) for counts in reading["cells"].values()):
        lines.append(f"Cells that were missing or filled: {cells:,}.")
    return lines


def local_time(stamp: str | None) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}" if stamp else ""


def parameter(value: Any) -> str:
    """An input shows as its files' names and hashes."""
    if isinstance(value, dict) and (value.keys() >= {"files", "query"} or "artifact" in value):
        files = [f"{f['name']} ({f['artifact'][:19]})" for f in value.get("files", [value])]
        return ", ".join(files) or str(value["query"]["sql"])
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


def role(model: Listed) -> str:
    if model["champion"]:
        return "champion, held" if model["held"] else "champion"
    return f"challenger, {model['share']:.0%} of traffic" if model["share"] else "challenger"


def scores(model: Listed) -> str:
    plain = {k: v for k, v in model["metrics"].items() if not isinstance(v, dict | list)}
    return ", ".join([f"{key} {number(value)}" for key, value in plain.items()][:4])


def brief(value: Any, most: int = 200) -> str:
    """A chunk's arguments or result, on one line."""
    text = "" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= most else f"{text[:most]}…"
