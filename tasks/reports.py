"""A job's page as data, and how its numbers are worded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from nightmill.storage.references import Artifact

Cell = str | int | float | None


@dataclass(frozen=True)
class Series:
    """`low` and `high` draw a band around a line, or error bars on bars and points."""

    name: str
    x: Sequence[str] | Sequence[float]
    y: Sequence[float | None]
    style: Literal["line", "dashed", "points", "bars"] = "line"
    low: Sequence[float | None] | None = None
    high: Sequence[float | None] | None = None


@dataclass(frozen=True)
class Chart:
    """Keep a chart to a few thousand points."""

    title: str
    series: Sequence[Series]
    x_label: str = ""
    y_label: str = ""
    note: str = ""
    horizontal: bool = False  # bars that run sideways, for long labels
    stacked: bool = False
    log_x: bool = False
    log_y: bool = False


@dataclass(frozen=True)
class ChartPicker:
    """Many charts of one kind, of which the reader sees one at a time, chosen by its title."""

    title: str
    charts: Sequence[Chart]
    note: str = ""


@dataclass(frozen=True)
class Grid:
    """A table for people. The terminal prints its first rows too."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


@dataclass(frozen=True)
class Lookup:
    """A search box over many entries. `entries` holds JSON: [[label, [row, …]], …]."""

    title: str
    columns: Sequence[str]
    entries: Artifact
    note: str = ""


@dataclass(frozen=True)
class Report:
    """`answer` is a few plain sentences for someone who is no programmer."""

    answer: Sequence[str]
    sections: Sequence[Chart | ChartPicker | Grid | Lookup] = ()
    job_links: Sequence[tuple[str, str]] = ()  # text, and the id of a job that it leads to


def stored_report(report: Report) -> dict[str, Any]:
    sections = [{"kind": type(section).__name__, **vars(section)} for section in report.sections]
    return {"answer": report.answer, "sections": sections, "job_links": report.job_links}


def number(cell: Any) -> str:
    """Four significant digits, but every digit before the point, and the cents of money."""
    if isinstance(cell, float) and math.isfinite(cell):
        has_cents = (
            abs(cell) >= 100 and abs(cell - round(cell, 2)) < 1e-6 and round(cell, 1) != cell
        )
        if has_cents or (1000 <= abs(cell) < 1e6 and cell % 1):
            return f"{cell:,.2f}"
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:z.4g}"
    if isinstance(cell, int) and abs(cell) >= 10_000:
        return f"{cell:,}"
    return "" if cell is None or cell != cell else str(cell)


def counted(count: int, thing: str, things: str = "") -> str:
    """ "1 row" or "1,200 rows". `things` is the plural, where it takes more than an s."""
    return f"{count:,} {thing if count == 1 else things or f'{thing}s'}"
