"""The statistics of A/B tests and of factors."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from nightmill.tasks.ctr.metrics import log_loss, probability

Z = 1.959964
_RIDGE = 0.1  # keeps the odds of a level with no clicks finite, and moves others very little


def p_value(clicks: tuple[int, int], impressions: tuple[int, int]) -> float:
    """Two-sided: the pooled z test or, where a cell expects under five, Fisher's exact test."""
    rate = sum(clicks) / sum(impressions)
    if min(rate, 1 - rate) * min(impressions) < 5:
        from scipy.stats import fisher_exact

        return float(fisher_exact([clicks, np.subtract(impressions, clicks)]).pvalue)
    spread = math.sqrt(rate * (1 - rate) * (1 / impressions[0] + 1 / impressions[1]))
    gap = clicks[1] / impressions[1] - clicks[0] / impressions[0]
    return math.erfc(abs(gap) / spread / math.sqrt(2))


def lift(clicks: tuple[int, int], impressions: tuple[int, int]) -> tuple[float, float, float]:
    """The second rate over the first, less 1, and Katz's 95% interval. The first has clicks."""
    ratio = clicks[1] * impressions[0] / (clicks[0] * impressions[1])
    extra = 0.5 * (not clicks[1])
    (a, b), (m, n) = np.add(clicks, extra), np.add(impressions, extra)
    centre, factor = b * m / (a * n), math.exp(Z * math.sqrt(1 / a - 1 / m + 1 / b - 1 / n))
    return ratio - 1, min(float(centre / factor), ratio) - 1, float(centre * factor) - 1


def holm(p_values: list[float]) -> list[float]:
    order = np.argsort(p_values)
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted: list[float] = np.minimum(np.maximum.accumulate(scaled), 1)[order.argsort()].tolist()
    return adjusted


def split_p_value(impressions: list[int], shares: list[float]) -> float:
    """The chi-squared test of the traffic against its plan."""
    expected = np.array(shares) / sum(shares) * sum(impressions)
    return float(special.chdtrc(len(shares) - 1, ((impressions - expected) ** 2 / expected).sum()))


def likely_plan(impressions: list[int]) -> list[float]:
    """The nearest of the splits that people plan: even, or a round share for the smaller arms."""
    arms, largest = len(impressions), int(np.argmax(impressions))
    plans = [[1 / arms] * arms]
    for share in (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 1 / 3, 0.4):
        if share < 1 / arms:
            plans.append([1 - share * (arms - 1) if a == largest else share for a in range(arms)])
    return max(plans, key=lambda plan: float(np.log(plan) @ impressions))


def logistic_regression(
    ids: NDArray[np.int32], clicks: NDArray[Any], size: int, free: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Coefficients and standard errors, where each row has a 1 at each of its ids.

    Id 0 is the intercept. Ids that are not `free`, such as reference levels, stay at 0.
    """
    from nightmill.tasks.ctr.kernels import information

    ridge = np.where(np.arange(size) == 0, 1e-9, _RIDGE)
    weights, errors = np.zeros(size), np.zeros(size)
    weights[0] = special.logit(np.clip(clicks.mean(), 1e-6, 1 - 1e-6))

    def fit_of(at: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = sum((at[column] for column in ids.T), np.zeros(len(ids)))
        return log_loss(logits, clicks) * len(ids) + float(ridge @ at**2) / 2, logits

    cost, logits = fit_of(weights)
    for _ in range(50):
        p = probability(logits)
        gradient = ridge * weights + sum(np.bincount(column, p - clicks, size) for column in ids.T)
        curvature = (information(ids, p * (1 - p), size) + np.diag(ridge))[np.ix_(free, free)]
        step = np.zeros(size)
        step[free] = np.linalg.solve(curvature, gradient[free])
        if step @ gradient < 1e-6:
            break
        while (tried := fit_of(weights - step))[0] > cost and np.abs(step).max() > 1e-9:
            step /= 2
        weights, (cost, logits) = weights - step, tried
    errors[free] = np.sqrt(np.diag(np.linalg.inv(curvature)))
    return weights, errors
