"""The forecasts with their intervals and backtests, as result rows and as the job's result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nightmill.tasks.borrowing import backtest, grey, seasons
from nightmill.tasks.borrowing.backtest import Trials
from nightmill.tasks.borrowing.methods import GREY_FIGURES, totals
from nightmill.tasks.borrowing.periods import month_label
from nightmill.tasks.borrowing.request import History
from nightmill.tasks.borrowing.seasons import Array, ratio

_NAMES = {"naive": "seasonal_naive"}


@dataclass(frozen=True)
class Band:
    """One model's forecasts, as (class, period)."""

    model: str
    periods: list[str]
    loans: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Findings:
    history: History
    names: list[str]
    loans: Array
    latest: dict[str, Array]
    by_month: Trials
    by_semester: Trials
    months: list[Band]  # `best` first
    semesters: list[Band]
    next_semester: int  # its place among the semesters: the first that has not begun


def gather_findings(
    history: History, names: list[str], loans: Array, found: list[dict[str, Array]], horizon: int
) -> Findings:
    timeline, latest = history.timeline, found[0]
    runs = list(zip(map(timeline.from_origin, history.origins), found[1:], strict=True))
    by_month, by_semester = (backtest.trials(loans, runs, by) for by in (False, True))
    coming = timeline.coming_semesters
    spans = list(coming.values())
    next_semester = int(spans[0].start < timeline.known)
    within = sum(span.stop <= timeline.known + horizon for span in spans)
    semesters = list(coming)[: max(within, next_semester + 1)]
    months = [month_label(month) for month in timeline.months[timeline.known :][:horizon]]
    so_far = totals(np.nan_to_num(loans), spans[: len(semesters)])

    def band(model: str, periods: list[str], trials: Trials, suffix: str = "") -> Band:
        point, spread = (latest[name + suffix][:, : len(periods)] for name in (model, "spread"))
        low, high = backtest.interval(point, spread, trials.width(model))
        if suffix:  # loans already made are certain
            low = np.minimum(np.maximum(low, so_far), point)
        return Band(model, periods, point, low, high)

    return Findings(
        history,
        names,
        loans,
        latest,
        by_month,
        by_semester,
        [band(model, months, by_month) for model in ("best", "bp")],
        [band(model, semesters, by_semester, " semesters") for model in ("best", "gm11")],
        next_semester,
    )


def rows(facts: Findings) -> pd.DataFrame:
    parts = [
        pd.DataFrame(
            {
                "series": pd.Series(facts.names).repeat(len(band.periods)).array,
                "period": band.periods * len(facts.names),
                "model": band.model,
                **{name: getattr(band, name).ravel() for name in ("loans", "low", "high")},
            }
        )
        for band in (*facts.months, *facts.semesters)
    ]
    return pd.concat(parts).dropna().sort_values(["series", "model"], kind="stable")


def _figure(value: Any) -> float | None:
    return None if np.isnan(value) else float(f"{float(value):.6g}")


def score_earlier(facts: Findings, earlier: pd.DataFrame) -> dict[str, Any] | None:
    """How an earlier run's `best` did in the months that have since arrived, if any have."""
    timeline = facts.history.timeline
    best = earlier[earlier["model"] == "best"]
    labels = [month_label(month) for month in timeline.months[: timeline.known]]
    row = pd.Index(facts.names).get_indexer(best["series"])
    column = pd.Index(labels).get_indexer(best["period"])
    actual = np.where((row >= 0) & (column >= 0), facts.loans[row, column], np.nan)
    best, actual = best[~np.isnan(actual)], actual[~np.isnan(actual)]
    if best.empty:
        return None
    missed = np.abs(best["loans"].to_numpy() - actual).sum()
    return {
        "job_id": best["job_id"].iloc[0],
        "as_of": best["as_of"].iloc[0].isoformat(),
        "first_month": best["period"].min(),
        "months": best["period"].nunique(),
        "relative_error": _figure(ratio(missed, actual.sum())),
        "coverage": _figure(((best["low"] <= actual) & (actual <= best["high"])).mean()),
    }


def _overall(trials: Trials, step: int | None = None) -> dict[str, float | None]:
    return {_NAMES.get(m, m): _figure(error) for m, error in trials.errors(step)[1].items()}


def _remarks(facts: Findings) -> list[list[str]]:
    loans, timeline = facts.loans, facts.history.timeline
    shut, lasting = seasons.closures(loans, timeline.calendar.year)
    age = (np.cumsum(~np.isnan(loans) & ~shut, axis=1) > 0).sum(axis=1)
    begun = np.arange(timeline.known) >= timeline.known - age[:, None]
    gaps = ((shut | np.isnan(loans)) & begun).sum(axis=1)
    remarks: list[list[str]] = [[] for _ in loans]
    for at, said in enumerate(remarks):
        if closed := lasting[at].sum():
            said.append(f"Closed or nearly so for the last {closed} months; taken to stay so.")
        elif gaps[at]:
            said.append(f"Months missing or closed, and so not learned from: {gaps[at]}.")
        if 0 < age[at] < timeline.calendar.year:
            said.append(f"New; months of history: {age[at]}.")
        if not facts.latest["has_networks"][at]:
            said.append("Few months or few loans: best follows the monthly profile.")
        if np.isnan(facts.latest["grey"][at, 0]):
            said.append(f"No gm11: it needs {grey.FEWEST_PERIODS} whole semesters.")
    return remarks


def _grey_checks(figures: Array) -> dict[str, Any] | None:
    if np.isnan(figures[0]):
        return None
    return {
        name: bool(value) if name.startswith(("is_", "has_")) else _figure(value)
        for name, value in zip(GREY_FIGURES, figures, strict=True)
    }


def result(facts: Findings, earlier: list[dict[str, Any]]) -> dict[str, Any]:
    history, timeline = facts.history, facts.history.timeline
    months, best = timeline.months, facts.semesters[0]
    demand = best.loans[:, facts.next_semester]
    shares = ratio(demand, demand.sum())
    errors = {"month": facts.by_month.errors()[0], "semester": facts.by_semester.errors()[0]}
    classes = [
        {
            "series": name,
            "next_semester_loans": _figure(demand[at]),
            "share": _figure(shares[at]),
            "relative_error": {
                by: {_NAMES.get(model, model): _figure(error[at]) for model, error in of.items()}
                for by, of in errors.items()
            },
            "bp_epochs": int(facts.latest["epochs"][at]),
            "gm11": _grey_checks(facts.latest["grey"][at]),
            "remarks": remarks,
        }
        for at, (name, remarks) in enumerate(zip(facts.names, _remarks(facts), strict=True))
    ]
    return {
        "first_month": month_label(months[0]),
        "last_month": month_label(months[timeline.known - 1]),
        "next_semester": best.periods[facts.next_semester],
        "next_semester_loans": _figure(demand.sum()),
        "backtest": {
            "origins": [month_label(months[known]) for known in sorted(history.origins)],
            "month": _overall(facts.by_month),
            "semester": _overall(facts.by_semester),
            "semesters_ahead": {str(n): _overall(facts.by_semester, n) for n in (1, 2, 3)},
        },
        "earlier_runs": earlier,
        "classes": classes,
        "skipped": history.skipped,
        "notes": history.notes,
    }
