"""The statistics of A/B tests."""

import math
from dataclasses import replace

import numpy as np
import scipy  # which loads each of its parts, such as the slow `stats`, on first use

from nightmill.tasks.ctr.maths.arrays import Array
from nightmill.tasks.ctr.maths.inference import Z, click_rate
from nightmill.tasks.ctr.records import AbTest, Arm

Pair = tuple[float, float]
SIGNIFICANT = 0.05
POWER = 0.8  # the usual chance of finding a difference that is there
_BROKEN_SPLIT = 0.001  # strict, since a false alarm throws a whole test away


def p_value(clicks: Pair, impressions: Pair) -> float:
    """Two-sided: the pooled z test or, where a cell expects under five, Fisher's exact test."""
    rate = sum(clicks) / sum(impressions)
    if min(rate, 1 - rate) * min(impressions) < 5:
        table = np.round([clicks, np.subtract(impressions, clicks)]).astype(int)
        return float(scipy.stats.fisher_exact(table).pvalue)
    spread = math.sqrt(rate * (1 - rate) * (1 / impressions[0] + 1 / impressions[1]))
    gap = clicks[1] / impressions[1] - clicks[0] / impressions[0]
    return math.erfc(abs(gap) / spread / math.sqrt(2))


def lift(clicks: Pair, impressions: Pair) -> tuple[float, float, float]:
    """The second rate over the first, less 1, and Katz's 95% interval. The first has clicks."""
    ratio = float(clicks[1] * impressions[0] / (clicks[0] * impressions[1]))
    extra = 0.5 * (not clicks[1])
    (a, b), (m, n) = np.add(clicks, extra), np.add(impressions, extra)
    centre, factor = b * m / (a * n), math.exp(Z * math.sqrt(1 / a - 1 / m + 1 / b - 1 / n))
    return ratio - 1, min(float(centre / factor), ratio) - 1, float(centre * factor) - 1


def holm(p_values: list[float]) -> list[float]:
    order = np.argsort(p_values)
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted: list[float] = np.minimum(np.maximum.accumulate(scaled), 1)[order.argsort()].tolist()
    return adjusted


def split_p_value(traffic: Array, shares: list[float]) -> float:
    """The chi-squared test of the traffic against its plan."""
    expected = np.array(shares) / sum(shares) * sum(traffic)
    statistic = ((traffic - expected) ** 2 / expected).sum()
    return float(scipy.special.chdtrc(len(shares) - 1, statistic))


def likely_plan(traffic: Array) -> list[float]:
    """The nearest of the splits that people plan: even, or a round share for the smaller arms."""
    arms, largest = len(traffic), int(np.argmax(traffic))
    plans = [[1 / arms] * arms]
    for share in (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 1 / 3, 0.4):
        if share < 1 / arms:
            plans.append([1 - share * (arms - 1) if a == largest else share for a in range(arms)])
    return max(plans, key=lambda plan: float(np.log(plan) @ traffic))


def design_effect(impressions: Array, clicks: Array) -> float:
    """How many of an arm's impressions are worth one independent one, from each user's totals."""
    users, total, ctr = len(impressions), impressions.sum(), clicks.sum() / impressions.sum()
    if impressions.max() == 1 or users == 1 or ctr in (0, 1):
        return float(total / users)
    spread = ((clicks - ctr * impressions) ** 2).sum() * users / (users - 1)
    # With few users the spread is itself unsure, which Student's t allows for.
    doubt = (scipy.special.stdtrit(users - 1, 1 - SIGNIFICANT / 2) / Z) ** 2
    return max(float(doubt * spread / (total * ctr * (1 - ctr))), 1.0)


def growth_needed(clicks: Pair, impressions: Pair, tests: int) -> float | None:
    """How many times larger two arms must be to show a gap of the size that they have now."""
    rates, pooled = np.divide(clicks, impressions), sum(clicks) / sum(impressions)
    if rates[0] == rates[1]:
        return None
    by_chance = math.sqrt(pooled * (1 - pooled) * np.reciprocal(impressions).sum())
    by_gap = math.sqrt((rates * (1 - rates) / impressions).sum())
    sure, found = scipy.special.ndtri([1 - SIGNIFICANT / 2 / tests, POWER])
    return float(((sure * by_chance + found * by_gap) / (rates[1] - rates[0])) ** 2)


def compare(
    counts: dict[str, tuple[int, int]], effects: Array, traffic: Array, shares: list[float]
) -> AbTest:
    """Each arm's impressions and clicks against the first's, given the arms' design effects.

    Without planned `shares` of the `traffic`, the plan is guessed.
    """
    plan, others = shares or likely_plan(traffic), range(1, len(counts))
    shown, clicks = np.array(list(counts.values())).T / effects

    def pair(a: int, b: int) -> tuple[Pair, Pair]:
        return (clicks[a], clicks[b]), (shown[a], shown[b])

    arms = [
        Arm(**vars(click_rate(*counts[name], effect)), arm=name, planned_share=share / sum(plan))
        for name, effect, share in zip(counts, effects.tolist(), plan, strict=True)
    ]
    against = dict(zip(others, holm([p_value(*pair(0, b)) for b in others]), strict=True))
    for b in others:
        gain, low, high = lift(*pair(0, b)) if clicks[0] else (None, None, None)
        arms[b] = replace(arms[b], p_value=against[b], lift=gain, lift_low=low, lift_high=high)

    ranked = sorted(range(len(arms)), key=lambda at: -arms[at].ctr)
    better = [b for b in ranked[: ranked.index(0)] if against[b] < SIGNIFICANT]
    tied, tests = [], len(others)
    if better:
        best, rest = better[0], [b for b in ranked if b not in (0, better[0])]
        gaps = dict(zip(rest, holm([p_value(*pair(best, b)) for b in rest]), strict=True))
        tied = [b for b in rest if gaps[b] >= SIGNIFICANT]
        rival = next((b for b in tied if b in better), None)
        p, tests = against[best] if rival is None else gaps[rival], len(rest)
    elif ranked[0]:
        best, rival, p = ranked[0], 0, against[ranked[0]]
    else:  # the control leads, and wins only if it beats every arm
        rival = next((b for b in ranked[1:] if against[b] >= SIGNIFICANT), None)
        best, p = 0, max(against.values()) if rival is None else against[rival]

    split = split_p_value(traffic, plan)
    is_sound, more = split >= _BROKEN_SPLIT, None
    if is_sound and rival is not None and (growth := growth_needed(*pair(best, rival), tests)):
        more = max(math.ceil((growth - 1) * sum(arm.impressions for arm in arms)), 1)
    winner = arms[best].arm if is_sound and rival is None else None
    names = [arms[at].arm for at in [best, *tied]] if tied and is_sound else []
    return AbTest(arms, p, split, is_sound, not shares, winner, names, more)
