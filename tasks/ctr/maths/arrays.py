"""The types of encoded rows and of a model's state."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
Array = NDArray[Any]
Arrays = dict[str, Array]


class Impressions(NamedTuple):
    codes: Array  # (row, slot); a rare or unseen value has a negative code of its own
    clicks: Array  # 1 or 0 or, with weights, the share that was clicked
    weights: Array | None = None  # how many impressions each row counts
    times: Array | None = None

    def take(self, rows: Array | slice) -> "Impressions":
        codes, clicks, *more = self
        return Impressions(codes[rows], clicks[rows], *(m if m is None else m[rows] for m in more))

    @property
    def shown(self) -> Array:
        return np.ones(len(self.clicks), np.float32) if self.weights is None else self.weights


def pooled(codes: Array) -> Array:
    """With 0 for every rare or unseen value."""
    return np.asarray(np.maximum(codes, 0))
