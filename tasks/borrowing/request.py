"""What the flow and its steps pass to each other."""

from dataclasses import dataclass

from nightmill import Artifact, Reading
from nightmill.tasks.borrowing.callnumbers import Scheme
from nightmill.tasks.borrowing.periods import Timeline


@dataclass(frozen=True)
class Columns:
    series: str | None
    date: str | None
    count: str | None
    scheme: Scheme
    depth: int


@dataclass(frozen=True)
class History:
    loans: Artifact  # "loans": (class, open month)
    names: Artifact
    classes: int
    timeline: Timeline
    origins: list[int]  # for backtests, as months of history
    blocks: int
    skipped: dict[str, str]  # class: why it has no forecast
    notes: list[str]
    readings: list[Reading]
