"""How well logits predict labels of 1 and 0.

With sample `weights`, a row stands for that many, and its label is the share of them that are 1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def probability(logits: Array) -> NDArray[np.float64]:
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -30, 30, dtype=np.float64))))


def totals(labels: Array, weights: Array | None = None) -> tuple[float, float]:
    """How many rows, and how many 1s."""
    if weights is None:
        return len(labels), float(labels.sum())
    return float(weights.sum()), float(labels @ weights)


def log_loss(logits: Array, labels: Array, weights: Array | None = None) -> float:
    z = logits.astype(np.float64)
    losses = np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))) - labels * z
    return float(np.average(losses, weights=weights))


def constant_loss(labels: Array, weights: Array | None = None) -> float:
    """The log loss of always predicting the mean."""
    rate = float(np.clip(np.average(labels, weights=weights), 1e-9, 1 - 1e-9))
    return float(-rate * np.log(rate) - (1 - rate) * np.log1p(-rate))


def roc(logits: Array, labels: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The shares of the 0s and of the 1s at or above each distinct logit."""
    order = np.argsort(-logits)
    ends = np.append(np.flatnonzero(np.diff(logits[order])), len(order) - 1)
    each = np.ones(len(order)) if weights is None else weights[order]
    hits = np.cumsum(labels[order] * each)[ends]
    misses = np.cumsum(each)[ends] - hits
    return np.append(0, misses / misses[-1]), np.append(0, hits / hits[-1])


def auc(logits: Array, labels: Array, weights: Array | None = None) -> float | None:
    has_both = labels.any() and (labels < 1).any()
    return float(np.trapezoid(*roc(logits, labels, weights)[::-1])) if has_both else None


def beats_chance(area: float | None, labels: Array, weights: Array | None = None) -> bool:
    """A one-sided Mann-Whitney test of an AUC, at 5%."""
    rows, hits = totals(labels, weights)
    return area is not None and area - 0.5 > 1.645 * ((rows + 1) / 12 / hits / (rows - hits)) ** 0.5
