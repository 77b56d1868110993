"""Logistic regression by Newton's method, and the calibration of logits with it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nightmill.tasks.learning.metrics import Array, log_loss, probability

_TOLERANCE = 1e-4  # in log odds: a hundredth of a percent of the odds
_MOST_STEPS = 50  # a backstop: the error is squared at each step near the end
_CALIBRATION_PENALTY = 30.0  # holds it near "no change" when there are few rows to fit it on


def fit(
    x: Any,
    labels: Array,
    start: Array,
    penalty: Array,
    information: Callable[[Array], Array] | None = None,
    sample_weights: Array | None = None,
) -> tuple[Array, Array]:
    """The weights, each held near its `start` by a ridge `penalty`, and the curvature there.

    `x` is (input, row). If it is sparse, `information` gives X'WX for the rows' weights W.
    """
    each = np.ones(len(labels)) if sample_weights is None else sample_weights
    total = float(each.sum())

    def cost(at: Array) -> float:
        loss = log_loss(at @ x, labels, sample_weights) * total
        return loss + float(penalty @ (at - start) ** 2) / 2

    weights, now = start, cost(start)
    for _ in range(_MOST_STEPS):
        p = probability(weights @ x)
        variance, errors = each * p * (1 - p), each * (p - labels)
        curvature = information(variance) if information else (x * variance) @ x.T
        curvature += np.diag(penalty)
        step = np.linalg.solve(curvature, x @ errors + penalty * (weights - start))
        while np.abs(step).max() > _TOLERANCE and (after := cost(weights - step)) > now:
            step /= 2
        if np.abs(step).max() <= _TOLERANCE:
            break
        weights, now = weights - step, after
    return weights, curvature


def calibrate(
    logits: Array, labels: Array, sample_weights: Array | None = None
) -> tuple[float, float]:
    """Platt's slope and bias. The slope is never negative."""
    centre = float(np.average(logits, weights=sample_weights))
    x = np.stack([logits.astype(np.float64) - centre, np.ones(len(logits))])
    start, penalty = np.array([1.0, centre]), np.full(2, _CALIBRATION_PENALTY)
    weights, _ = fit(x, labels, start, penalty, None, sample_weights)
    slope = max(float(weights[0]), 0.0)
    return slope, float(weights[1] - slope * centre)
