"""The metrics, their five grades and the bins of their histograms."""

from collections.abc import Sequence
from dataclasses import dataclass

METRICS = ("pearson", "euclidean", "blend")
GRADES = ("strong", "fairly strong", "moderate", "fairly weak", "weak")
PEARSON_CUTS = (0.8, 0.6, 0.4, 0.2)
BINS = 40  # 0.05 wide for Pearson, so that each cut point is an edge


@dataclass(frozen=True)
class Scale:
    """Of distances. The last bin has no upper end."""

    bin_width: float
    cuts: list[float]


def scale_for(typical_distance: float, cuts: Sequence[float] = ()) -> Scale:
    """By default each cut is as near, beside a typical pair, as that Pearson cut is beside 0."""
    suited = [float(f"{typical_distance * (1 - r) ** 0.5:.3g}") for r in PEARSON_CUTS]
    return Scale(float(f"{2 * typical_distance / BINS:.2g}"), list(cuts) or suited)


def pearson_grade_counts(histogram: Sequence[int]) -> list[int]:
    edges = [BINS, *(round((cut + 1) * BINS / 2) for cut in PEARSON_CUTS), 0]
    return [sum(histogram[edges[at + 1] : edges[at]]) for at in range(len(GRADES))]
