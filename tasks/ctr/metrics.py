"""Scores, calibration and blending, all on logits. Importing scikit-learn would add a second."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nightmill.tasks.ctr.records import Quality

Array = NDArray[Any]
_BLEND_ROUNDS = 8
_LEAST_GAIN = 2e-4  # in log loss, relative: a member must be worth its time when scoring
_PRIOR = 30.0  # holds calibration near "no change" when there are few clicks to fit it on


def probability(logits: Array) -> NDArray[np.float64]:
    found: NDArray[np.float64] = 1 / (1 + np.exp(-np.clip(logits, -30, 30, dtype=np.float64)))
    return found


def log_loss(logits: Array, clicks: Array) -> float:
    z = logits.astype(np.float64)
    return float(np.mean(np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))) - clicks * z))


def roc(logits: Array, clicks: Array) -> tuple[Array, Array]:
    """The shares of non-clicks and of clicks at or above each distinct score."""
    order = np.argsort(-logits)
    ends = np.append(np.flatnonzero(np.diff(logits[order])), len(order) - 1)
    hits = np.cumsum(clicks[order], dtype=np.int64)[ends]
    misses = ends + 1 - hits
    return np.append(0, misses / misses[-1]), np.append(0, hits / hits[-1])


def quality(logits: Array, clicks: Array) -> Quality:
    total = int(clicks.sum())
    auc = float(np.trapezoid(*roc(logits, clicks)[::-1])) if 0 < total < len(clicks) else None
    calibration = float(probability(logits).sum() / total) if total else None
    return Quality(auc, log_loss(logits, clicks), calibration)


def calibrate(logits: Array, clicks: Array) -> tuple[float, float]:
    """Platt's slope and intercept, by Newton's method with halved steps."""
    centre = float(logits.mean())
    x = np.stack([logits.astype(np.float64) - centre, np.ones(len(logits))])
    start = fit = np.array([1.0, centre])

    def cost(at: Array) -> float:
        return log_loss(at @ x, clicks) * len(clicks) + _PRIOR / 2 * math.dist(at, start) ** 2

    now = cost(fit)
    for _ in range(30):
        p = probability(fit @ x)
        curvature = (x * (p * (1 - p))) @ x.T + _PRIOR * np.eye(2)
        step = np.linalg.solve(curvature, x @ (p - clicks) + _PRIOR * (fit - start))
        while np.abs(step).max() > 1e-4 and (after := cost(fit - step)) > now:
            step /= 2
        if np.abs(step).max() <= 1e-4:
            break
        fit, now = fit - step, after
    slope = max(float(fit[0]), 0.0)
    return slope, float(fit[1] - slope * centre)


def calibrated_loss(logits: Array, clicks: Array) -> float:
    """What epochs and trials are compared by, since the model that is kept gets calibrated."""
    slope, intercept = calibrate(logits, clicks)
    return log_loss(slope * logits + intercept, clicks)


def blend(logits: Array, clicks: Array, most: int, keep_all: bool = False) -> tuple[Array, float]:
    """Weights for (model, row) logits and an intercept, by Caruana's forward selection."""
    fits = np.array([calibrate(one, clicks) for one in logits])
    tuned = logits * fits[:, :1] + fits[:, 1:]
    picks = np.full(len(logits), float(keep_all))
    total = picks @ tuned
    loss = log_loss(total / len(logits), clicks) if keep_all else np.inf
    for count in range(int(picks.sum()) + 1, _BLEND_ROUNDS + 1):
        allowed = np.flatnonzero(picks) if np.count_nonzero(picks) >= most else range(len(picks))
        new_loss, pick = min((log_loss((total + tuned[at]) / count, clicks), at) for at in allowed)
        if new_loss > loss * (1 - _LEAST_GAIN):
            break
        picks[pick] += 1
        total, loss = total + tuned[pick], new_loss
    weights = picks / picks.sum() * fits[:, 0]
    slope, intercept = calibrate(total / picks.sum(), clicks)
    return slope * weights, slope * float(picks @ fits[:, 1] / picks.sum()) + intercept


def wilson(clicks: Array, impressions: Array) -> tuple[Array, Array]:
    """95% intervals of click rates."""
    z = 1.959964
    centre = (clicks + z * z / 2) / (impressions + z * z)
    half = z * np.sqrt(clicks * (1 - clicks / impressions) + z * z / 4) / (impressions + z * z)
    rate = clicks / impressions
    return np.clip(centre - half, 0, rate), np.clip(centre + half, rate, 1)


def constant_loss(clicks: Array) -> float:
    rate = float(np.clip(clicks.mean(), 1e-9, 1 - 1e-9))
    return float(-rate * np.log(rate) - (1 - rate) * np.log1p(-rate))


def beats_chance(auc: float | None, clicks: Array) -> bool:
    """A one-sided Mann-Whitney test at 5%."""
    hits = int(clicks.sum())
    misses = len(clicks) - hits
    return auc is not None and auc - 0.5 > 1.645 * ((len(clicks) + 1) / (12 * hits * misses)) ** 0.5
