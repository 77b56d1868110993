"""The pages of the A/B test and of the factor analysis."""

import math
from collections.abc import Sequence
from typing import Any

from nightmill import Cell, Chart, ChartPicker, Grid, Report, Series
from nightmill.tasks.ctr.analysing import Arm, Effects, Factor, Level, Test

_NAMED_FACTORS = 3


def _rates(names: list[str], rows: Sequence[Arm] | Sequence[Level]) -> Series:
    ctr, low, high = ([100 * getattr(row, at) for row in rows] for at in ("ctr", "low", "high"))
    return Series("CTR", names, ctr, "bars", low, high)


def _lift(arm: Arm) -> str:
    if arm.lift is None:
        return ""
    return f"{arm.lift:+.1%} ({arm.lift_low:+.1%} to {arm.lift_high:+.1%})"


def _p(value: float) -> str:
    return "p < 0.0001" if value < 1e-4 else f"p = {value:.4f}"


def verdict(test: Test) -> str:
    if not test.split_is_sound:
        return "No verdict: the traffic was not split as planned, so the arms may not be alike."
    if test.winner is not None:
        return (
            f"'{test.winner}' wins: its higher CTR is unlikely to be chance ({_p(test.p_value)})."
        )
    if test.p_value < 0.05:
        return f"No arm beats the control, '{test.arms[0].arm}', and at least one is worse."
    return f"No clear winner: the difference could be chance ({_p(test.p_value)})."


def testing(test: Test) -> Report:
    control, *others = test.arms
    answer = [test.verdict]
    for arm in others:
        lift = f", a lift of {_lift(arm)}" if arm.lift is not None else ""
        answer.append(
            f"'{arm.arm}' has a CTR of {arm.ctr:.2%} against {control.ctr:.2%} for "
            f"'{control.arm}'{lift}."
        )
    total = sum(arm.impressions for arm in test.arms)
    actual = " / ".join(f"{arm.impressions / total:.1%}" for arm in test.arms)
    plan = " / ".join(f"{arm.planned_share:.1%}" for arm in test.arms)
    fits = "fits" if test.split_is_sound else "does not fit"
    answer.append(f"The split of {actual} {fits} a plan of {plan} ({_p(test.split_p_value)}).")
    if test.plan_was_guessed:
        answer[-1] += " If the plan was another, give it with --share."
    if test.promote_with:
        answer.append(f"To use the winner: {test.promote_with}")
    rows: list[list[Cell]] = [
        [
            arm.arm,
            arm.impressions,
            arm.clicks,
            f"{arm.ctr:.2%} ({arm.low:.2%} to {arm.high:.2%})",
            "control" if arm is control else _lift(arm),
            arm.p_value,
        ]
        for arm in test.arms
    ]
    heads = ["Arm", "Impressions", "Clicks", "CTR", "Lift", "p-value"]
    chart = Chart("CTR by arm", [_rates([a.arm for a in test.arms], test.arms)], "", "CTR, %")
    return Report(answer, [Grid("Arms", heads, rows, "Brackets hold 95% intervals."), chart])


def _clearest(factor: Factor) -> Level | None:
    """The level whose odds differ most surely from the reference's, beyond what chance gives."""

    def sureness(level: Level) -> float:
        spread = math.log(level.odds_high / level.odds_ratio)
        return abs(math.log(level.odds_ratio)) / spread if spread else 0

    level = max(factor.levels, key=sureness)
    return level if sureness(level) > 1.7 else None  # about p < 0.001: many levels are tested


def factors(effects: Effects) -> tuple[dict[str, Any], Report]:
    overall = effects.clicks / effects.impressions
    answer = [f"The overall CTR is {overall:.2%}, from {effects.impressions:,} impressions."]
    clear = [(factor, level) for factor in effects.factors if (level := _clearest(factor))]
    for factor, level in clear[:_NAMED_FACTORS]:
        answer.append(
            f"{factor.name}: '{level.level}' has a CTR of {level.ctr:.2%} and, other factors held "
            f"fixed, {level.odds_ratio:.2f} times the odds of a click of '{factor.reference}'."
        )
    if not clear:
        answer.append("With the others held fixed, no factor clearly changes the odds of a click.")
    if effects.regression_rows < effects.impressions:
        answer.append(f"Odds ratios come from {effects.regression_rows:,} evenly spaced rows.")
    charts = []
    rows: list[list[Cell]] = []
    for factor in effects.factors:
        names = [level.level for level in factor.levels]
        line = Series("overall", names, [100 * overall] * len(names), "dashed")
        charts.append(Chart(factor.name, [_rates(names, factor.levels), line], "", "CTR, %"))
        for level in factor.levels:
            side = "above" if level.low > overall else "below" if level.high < overall else ""
            odds = f"{level.odds_ratio:.2f} ({level.odds_low:.2f} to {level.odds_high:.2f})"
            rate = f"{level.ctr:.2%} ({level.low:.2%} to {level.high:.2%})"
            odds = "reference" if level.level == factor.reference else odds
            rows.append([factor.name, level.level, level.impressions, rate, side, odds])
    heads = ["Factor", "Level", "Impressions", "CTR", "Against overall", "Odds ratio"]
    note = "Brackets hold 95% intervals. An odds ratio is an association, not proof of a cause."
    result = {
        "impressions": effects.impressions,
        "clicks": effects.clicks,
        "ctr": overall,
        "factors": [
            {"factor": one.name, "reference": one.reference, "strength": one.strength}
            for one in effects.factors
        ],
    }
    picker = ChartPicker("CTR by factor", charts, "Strongest first, with 95% intervals.")
    return result, Report(answer, [picker, Grid("Levels", heads, rows, note)])
