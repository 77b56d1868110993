"""A generated university library: four years of loan records."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# Class: loans in a usual month, and growth a year.
_CLASSES = {
    "I247.5": (220, -0.04),
    "TP312": (150, 0.12),
    "H319.4": (110, -0.02),
    "F275": (80, 0.03),
    "TU201": (60, -0.08),
    "O172": (50, 0.0),
    "K825.6": (35, 0.02),
    "TN911": (25, 0.05),
    "Z228": (2, 0.0),
}
_PROFILE = np.array([0.6, 0, 1.4, 1.2, 1.1, 0.9, 0.4, 0, 1.4, 1.1, 1.2, 0.9])


def jobs(folder: Path, scale: int = 1) -> list[tuple[str, dict[str, Any]]]:
    rng = np.random.default_rng(5)
    days = pd.date_range("2021-01-01", "2024-12-31")
    season, years = _PROFILE[days.month - 1] / 30, np.arange(len(days)) / 365
    parts = []
    for number, (usual, growth) in _CLASSES.items():
        dates = days.repeat(rng.poisson(scale * usual * season * (1 + growth) ** years))
        numbers = [f"{number}/{book}" for book in rng.integers(1, 400, len(dates))]
        parts.append(pd.DataFrame({"借阅日期": dates, "索书号": numbers}))
    path = folder / "generated_loans.csv"
    pd.concat(parts).sort_values("借阅日期", kind="stable").to_csv(path, index=False)
    return [("borrowing.forecast", {"data": str(path), "closed_month": [2, 8]})]
