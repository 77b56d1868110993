"""The statistics of A/B tests and of factors."""

import math
from dataclasses import replace

import numpy as np
import scipy  # which loads each of its parts, such as the slow `stats`, on first use

from nightmill.tasks.ctr.records import AbTest, Arm, ClickRate
from nightmill.tasks.learning import logistic
from nightmill.tasks.learning.metrics import Array

Z = 1.959964  # 95% of a normal distribution lies within so many standard deviations
SIGNIFICANT = 0.05
_BROKEN_SPLIT = 0.001  # strict, since a false alarm throws a whole test away
_RIDGE = 0.1  # keeps the odds of a level with no clicks finite, and moves others very little


def click_rate(impressions: int, clicks: int) -> ClickRate:
    """With Wilson's 95% interval."""
    ctr, centre = clicks / impressions, (clicks + Z * Z / 2) / (impressions + Z * Z)
    half = Z * math.sqrt(clicks * (1 - ctr) + Z * Z / 4) / (impressions + Z * Z)
    low, high = min(max(centre - half, 0.0), ctr), max(min(centre + half, 1.0), ctr)
    return ClickRate(impressions, clicks, ctr, low, high)


def p_value(clicks: tuple[int, int], impressions: tuple[int, int]) -> float:
    """Two-sided: the pooled z test or, where a cell expects under five, Fisher's exact test."""
    rate = sum(clicks) / sum(impressions)
    if min(rate, 1 - rate) * min(impressions) < 5:
        return float(scipy.stats.fisher_exact([clicks, np.subtract(impressions, clicks)]).pvalue)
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
    statistic = ((impressions - expected) ** 2 / expected).sum()
    return float(scipy.special.chdtrc(len(shares) - 1, statistic))


def likely_plan(impressions: list[int]) -> list[float]:
    """The nearest of the splits that people plan: even, or a round share for the smaller arms."""
    arms, largest = len(impressions), int(np.argmax(impressions))
    plans = [[1 / arms] * arms]
    for share in (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 1 / 3, 0.4):
        if share < 1 / arms:
            plans.append([1 - share * (arms - 1) if a == largest else share for a in range(arms)])
    return max(plans, key=lambda plan: float(np.log(plan) @ impressions))


def compare(rates: dict[str, ClickRate], shares: list[float]) -> AbTest:
    """Each arm against the first. Without planned `shares`, the plan is guessed."""
    control, *others = rates.values()
    shown = [rate.impressions for rate in rates.values()]
    plan = shares or likely_plan(shown)
    pairs = [((control.clicks, b.clicks), (control.impressions, b.impressions)) for b in others]
    p_values = holm([p_value(*pair) for pair in pairs])
    arms = [
        Arm(**vars(rates[name]), arm=name, planned_share=share / sum(plan))
        for name, share in zip(rates, plan, strict=True)
    ]
    for at, (pair, p) in enumerate(zip(pairs, p_values, strict=True), 1):
        gain, low, high = lift(*pair) if control.clicks else (None, None, None)
        arms[at] = replace(arms[at], p_value=p, lift=gain, lift_low=low, lift_high=high)
    differing = [arm for arm, p in zip(arms[1:], p_values, strict=True) if p < SIGNIFICANT]
    best = max([arms[0], *differing], key=lambda arm: arm.ctr)
    split = split_p_value(shown, plan)
    is_sound = split >= _BROKEN_SPLIT
    has_won = is_sound and (best is not arms[0] or len(differing) == len(others))
    return AbTest(arms, min(p_values), split, is_sound, not shares, best.arm if has_won else None)


def logistic_regression(ids: Array, clicks: Array, free: Array) -> tuple[Array, Array]:
    """Weights and standard errors, where each row has a 1 at each of its ids.

    Id 0 is the bias. Ids that are not `free`, such as reference levels, stay at 0.
    """
    from nightmill.tasks.ctr.maths.kernels import information  # numba

    size, flat = len(free), ids.ravel()
    starts = np.arange(0, len(flat) + 1, ids.shape[1], dtype=np.int32)
    x = scipy.sparse.csc_array((free[flat].astype(float), flat, starts), (size, len(ids)))
    start, penalty = np.zeros(size), np.full(size, _RIDGE)
    start[0], penalty[0] = scipy.special.logit(np.clip(clicks.mean(), 1e-6, 1 - 1e-6)), 1e-9
    weights, curvature = logistic.fit(
        x, clicks, start, penalty, lambda w: information(ids, w, size) * np.outer(free, free)
    )
    return weights, free * np.sqrt(np.diag(np.linalg.inv(curvature)))


def strength(weights: Array, errors: Array, impressions: Array) -> float:
    """The standard deviation of a factor's log odds, each shrunk by its standard error."""
    shrunk = np.sign(weights) * np.sqrt(np.maximum(weights**2 - 2 * errors**2, 0))
    centre = np.average(shrunk, weights=impressions)
    return float(np.sqrt(np.average((shrunk - centre) ** 2, weights=impressions)))
