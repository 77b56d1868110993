"""How well logits predict labels of 1 and 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def probability(logits: Array) -> NDArray[np.float64]:
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -30, 30, dtype=np.float64))))


def log_loss(logits: Array, labels: Array) -> float:
    z = logits.astype(np.float64)
    return float(np.mean(np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))) - labels * z))


def constant_loss(labels: Array) -> float:
    """The log loss of always predicting the mean."""
    rate = float(np.clip(labels.mean(), 1e-9, 1 - 1e-9))
    return float(-rate * np.log(rate) - (1 - rate) * np.log1p(-rate))


def roc(logits: Array, labels: Array) -> tuple[Array, Array]:
    """The shares of the 0s and of the 1s at or above each distinct logit."""
    order = np.argsort(-logits)
    ends = np.append(np.flatnonzero(np.diff(logits[order])), len(order) - 1)
    hits = np.cumsum(labels[order], dtype=np.int64)[ends]
    misses = ends + 1 - hits
    return np.append(0, misses / misses[-1]), np.append(0, hits / hits[-1])


def auc(logits: Array, labels: Array) -> float | None:
    has_both = labels.any() and not labels.all()
    return float(np.trapezoid(*roc(logits, labels)[::-1])) if has_both else None


def beats_chance(area: float | None, labels: Array) -> bool:
    """A one-sided Mann-Whitney test of an AUC, at 5%."""
    rows, hits = len(labels), int(labels.sum())
    return area is not None and area - 0.5 > 1.645 * ((rows + 1) / 12 / hits / (rows - hits)) ** 0.5
