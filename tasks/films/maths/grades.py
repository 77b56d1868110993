"""The metrics, their five grades and the bins of their histograms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from numpy.typing import NDArray

from nightmill.tasks.films.records import Histogram, Shares

METRICS = ("pearson", "euclidean", "blend")
GRADES = ("strong", "fairly strong", "moderate", "fairly weak", "weak")
PEARSON_CUTS = (0.8, 0.6, 0.4, 0.2)
BINS = 40  # 0.05 wide for Pearson, so that each cut point is an edge
PAIR_COUNTS = (BINS, BINS, len(GRADES))  # by Pearson bin, distance bin and distance grade


@dataclass(frozen=True)
class Scale:
    """Of distances. The last bin has no upper end."""

    bin_width: float
    cuts: list[float]


def scale_for(typical_distance: float, cuts: Sequence[float] = ()) -> Scale:
    """By default each cut is as near, beside a typical pair, as that Pearson cut is beside 0."""
    suited = [float(f"{typical_distance * (1 - r) ** 0.5:.3g}") for r in PEARSON_CUTS]
    return Scale(float(f"{2 * typical_distance / BINS:.2g}"), list(cuts) or suited)


def histograms(pairs: NDArray[Any], scale: Scale) -> dict[str, Histogram]:
    pearson = [round(2 * at / BINS - 1, 2) for at in range(BINS + 1)]
    distance = [float(f"{at * scale.bin_width:.6g}") for at in range(BINS + 1)]
    return {
        "pearson": Histogram(pearson, pairs.sum((1, 2)).tolist()),
        "euclidean": Histogram(distance, pairs.sum((0, 2)).tolist()),
    }


def of_pairs(pairs: NDArray[Any]) -> list[Any]:
    """How many pairs have each grade, by Pearson and by distance."""
    edges = [BINS, *(round((cut + 1) * BINS / 2) for cut in PEARSON_CUTS), 0]
    return [[pairs[low:high].sum() for high, low in pairwise(edges)], pairs.sum((0, 1))]


def shares(counts: Iterable[Sequence[int]]) -> Shares:
    return {
        metric: {grade: count / sum(one) for grade, count in zip(GRADES, one, strict=True)}
        for metric, one in zip(METRICS, counts, strict=False)
    }
