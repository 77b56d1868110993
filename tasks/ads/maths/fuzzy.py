"""Fuzzy comprehensive evaluation, and weights for its factors. Grades run from very high down."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nightmill.tasks.learning.network import Floats

POINTS = np.array([5.0, 4, 3, 2, 1])
MOST_INCONSISTENCY = 0.1  # Saaty's limit
# By the matrix's size, from 1. Saaty published two tables; this is the larger of the two values.
RANDOM_INDEX = (0, 0, 0.58, 0.90, 1.12, 1.25, 1.35, 1.41, 1.45, 1.49, 1.52, 1.54, 1.56, 1.58, 1.59)


def memberships(values: Floats, levels: Sequence[float] | None = None) -> Floats:
    """(slot, grade), by triangles that peak at `levels`: very low first, evenly by default."""
    if levels is None and np.ptp(values) == 0:
        points = np.full(len(values), 3.0)
    else:
        peaks = np.linspace(values.min(), values.max(), 5) if levels is None else np.array(levels)
        rising = np.argsort(peaks)
        points = np.interp(values, peaks[rising], POINTS[::-1][rising])
    return np.asarray(np.maximum(1 - np.abs(points[:, None] - POINTS), 0))


def compose(weights: Floats, relation: Floats, operator: str) -> Floats:
    """B = W∘R. `relation` is (…, factor, grade)."""
    w = weights[:, None]
    if operator == "max-min":
        return np.asarray(np.minimum(w, relation).max(axis=-2))
    if operator == "max-product":
        return np.asarray((w * relation).max(axis=-2))
    if operator == "bounded-sum":
        return np.asarray(np.minimum(np.minimum(w, relation).sum(axis=-2), 1))
    return np.asarray((w * relation).sum(axis=-2))


def expected_grade(b: Floats) -> Floats:
    """From 1, very low, to 5."""
    return np.asarray(b @ POINTS / b.sum(axis=-1))


def grade_of(b: Floats) -> NDArray[np.intp]:
    """The grade of greatest membership; among equals, the nearest to the expected grade."""
    distance = np.abs(POINTS - expected_grade(b)[..., None]).round(9)
    is_greatest = b >= b.max(axis=-1, keepdims=True) - 1e-9
    return np.asarray(np.where(is_greatest, distance, np.inf).argmin(axis=-1))


def rank_and_price(
    scores: Floats, prices: Floats
) -> tuple[NDArray[np.intp], Floats, NDArray[np.intp]]:
    """Ranks from 1, the price at each one's quantile, and that price's place from the highest.

    A tie takes its middle price.
    """
    keys = -scores.round(9)
    first, after = (np.searchsorted(np.sort(keys), keys, side) for side in ("left", "right"))
    middle = (first + after - 1) / 2
    quantile = middle / (len(keys) - 1) if len(keys) > 1 else np.array([0.5])
    at = np.floor(quantile * (len(prices) - 1) + 0.5 + 1e-9).astype(int)
    return first + 1, np.sort(prices)[::-1][at], at + 1


def ahp(matrix: Floats) -> tuple[Floats, dict[str, float]]:
    """The principal eigenvector of a comparison matrix, and how consistent the matrix is."""
    values, vectors = np.linalg.eig(matrix)
    size, principal = len(matrix), values.real.argmax()
    largest, weights = float(values.real[principal]), vectors[:, principal].real
    index = max(largest - size, 0) / (size - 1) if size > 2 else 0.0
    random = RANDOM_INDEX[size - 1]
    ratio = index / random if random else 0.0
    return weights / weights.sum(), {"lambda_max": largest, "CI": index, "RI": random, "CR": ratio}


def entropy_weights(values: Floats) -> Floats:
    """`values` is (slot, factor). A factor weighs more the more unevenly slots share it."""
    above = (values - values.min(axis=0)).round(12)
    varies = above.any(axis=0)
    if not varies.any():
        return np.full(len(varies), 1 / len(varies))
    shares = above / np.where(varies, above.sum(axis=0), 1)
    entropy = -(shares * np.log(np.where(shares > 0, shares, 1))).sum(axis=0) / np.log(len(values))
    spread = np.where(varies, 1 - entropy, 0)
    return np.asarray(spread / spread.sum())
