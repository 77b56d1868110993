"""What a read passes between steps: its account, and stored parts of the table."""

import shlex
from dataclasses import dataclass, field

from nightmill.storage.reading.source import Habits, ReadOptions, Shaping
from nightmill.storage.references import Artifact


@dataclass
class Reading:
    files: dict[str, str] = field(default_factory=dict)  # name: format
    rows: int = 0
    columns: dict[str, str] = field(default_factory=dict)  # name: how it was read or used
    dropped: dict[str, int] = field(default_factory=dict)  # reason: rows
    cells: dict[str, dict[str, int]] = field(default_factory=dict)  # column: reason: cells
    leaks: dict[str, str] = field(default_factory=dict)  # column: how it gives the target away

    def count_dropped(self, reason: str, rows: int) -> None:
        if rows:
            self.dropped[reason] = self.dropped.get(reason, 0) + rows

    def count_cells(self, column: str, reason: str, cells: int) -> None:
        if cells:
            counts = self.cells.setdefault(column, {})
            counts[reason] = counts.get(reason, 0) + cells

    def sentences(self) -> list[str]:
        return [
            f"'{name}' was left out, as it {how}. If it is known beforehand, give --keep "
            f"{shlex.quote(name)}."
            for name, how in self.leaks.items()
        ]

    def absorb(self, part: "Reading") -> None:
        """Adds what was found while typing a stored part."""
        self.columns |= part.columns
        self.leaks |= part.leaks
        for reason, rows in part.dropped.items():
            self.count_dropped(reason, rows)
        for column, counts in part.cells.items():
            for reason, cells in counts.items():
                self.count_cells(column, reason, cells)


@dataclass(frozen=True)
class Part:
    """Rows of a table, stored as text for another chunk to type."""

    cells: Artifact
    rows: int
    files: list[str]
    decimals: list[str | None]
    options: ReadOptions
    shaping: Shaping
    habits: Habits
