"""Phrases that the terminal and the pages share."""

import math
from typing import Any


def number(cell: Any) -> str:
    """Four significant digits, but every digit before the point."""
    if isinstance(cell, float) and math.isfinite(cell):
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"
    if isinstance(cell, int) and abs(cell) >= 10_000:
        return f"{cell:,}"
    return "" if cell is None or cell != cell else str(cell)


def reading_lines(reading: dict[str, Any]) -> list[str]:
    files = [f"{name} ({how})" for name, how in reading["files"].items()]
    named = ", ".join(files[:5]) + (f" and {len(files) - 5} more files" if len(files) > 5 else "")
    lines = [f"Read {reading['rows']:,} rows from {named}."]
    if dropped := reading["dropped"]:
        lines.append(f"Left out: {'; '.join(f'{why}: {n:,}' for why, n in dropped.items())}.")
    if cells := sum(sum(counts.values()) for counts in reading["cells"].values()):
        lines.append(f"Cells that were missing or filled: {cells:,}.")
    return lines
