"""The page that a librarian reads."""

import numpy as np

from nightmill import Chart, ChartPicker, Grid, Report, Series, counted
from nightmill.tasks.borrowing.maths.backtest import Outlook
from nightmill.tasks.borrowing.maths.seasons import Array
from nightmill.tasks.borrowing.records import (
    BacktestErrors,
    ClassResult,
    EarlierRun,
    ForecastResult,
)

_CHARTS = 100
_LISTED = 500
_CHART_MONTHS = 60
_MODELS = {"best": "best", "bp": "bp", "gm11": "gm11", "seasonal_naive": "same as last year"}
_ERROR = "Relative error is the loans missed, either way, as a percentage of the loans made."


def _percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 1)


def _points(values: Array) -> list[float | None]:
    return [None if np.isnan(value) else round(value, 1) for value in values.tolist()]


def _answer(result: ForecastResult, top: ClassResult) -> list[str]:
    count = len(result.classes)
    lines = [
        f"Expect about {result.next_semester_loans:,.0f} loans in {result.next_semester}, "
        f"going by {counted(count, 'class', 'classes')} from {result.first_month} "
        f"to {result.last_month}."
    ]
    if top.share and count > 1:
        lines.append(f"The largest share is that of {top.series}: {top.share:.0%}.")
    errors = result.backtest.month
    if errors.get("best") is not None and errors.get("seasonal_naive") is not None:
        lines.append(
            f"Tried on past months, the forecast was off by {errors['best']:.1%}; repeating the "
            f"year before was off by {errors['seasonal_naive']:.1%}."
        )
    else:
        lines.append("There is too little history to test the forecast, so take it as rough.")
    if result.skipped:
        lines.append(f"Classes with no forecast, listed under Remarks: {len(result.skipped):,}.")
    return lines + result.notes


def _class_chart(name: str, outlook: Outlook, at: int, past: list[str]) -> Chart:
    best, bp = outlook.months
    low, high = _points(best.low[at]), _points(best.high[at])
    lines = [
        Series("Loans", past, _points(outlook.loans[at, -len(past) :])),
        Series("Forecast (best)", best.periods, _points(best.loans[at]), low=low, high=high),
        Series("bp", bp.periods, _points(bp.loans[at]), "dashed"),
    ]
    return Chart(name, lines, "Month", "Loans")


def _backtests(backtest: BacktestErrors) -> list[Chart | Grid]:
    ahead = {
        f"{counted(int(n), 'semester')} ahead": errors
        for n, errors in backtest.semesters_ahead.items()
        if errors
    }
    if not ahead:
        return []
    tests = {"By month": backtest.month, "By semester": backtest.semester, **ahead}
    bars = [
        Series(label, list(ahead), [_percent(one.get(model)) for one in ahead.values()], "bars")
        for model, label in _MODELS.items()
        if any(model in one for one in ahead.values())
    ]
    rows = [[test, *(_percent(one.get(m)) for m in _MODELS)] for test, one in tests.items()]
    note = f"{_ERROR} Forecasts were made afresh from {', '.join(backtest.origins)}."
    return [
        Chart("Backtest errors", bars, y_label="Relative error, %"),
        Grid("Backtests: relative error, %", ["Test", *_MODELS.values()], rows, note),
    ]


def _errors_by_class(classes: list[ClassResult]) -> Grid:
    shown = [("month", "best"), ("month", "seasonal_naive"), *(("semester", m) for m in _MODELS)]
    rows = [
        [one.series, *(_percent(one.relative_error[by].get(m)) for by, m in shown)]
        for one in classes
    ]
    columns = ["Class", *(f"{_MODELS[model]}, by {by}" for by, model in shown)]
    return Grid("Relative error by class, %", columns, [r for r in rows if r[1] is not None])


def _grey_checks(classes: list[ClassResult]) -> Grid:
    checks = ("is_non_negative", "is_quasi_smooth", "has_level_ratios")
    rows = [
        [
            one.series,
            *("passed" if one.gm11[check] else "failed" for check in checks),
            round(one.gm11["posterior_variance_ratio"] or 0, 2),
        ]
        for one in classes
        if one.gm11
    ]
    columns = ["Class", "Non-negative", "Quasi-smooth", "Level ratios", "Posterior-variance ratio"]
    note = "Trust gm11 less where a check failed. A ratio under 0.35 is good; over 0.65, poor."
    return Grid("Checks of gm11", columns, rows, note)


def _earlier_runs(runs: list[EarlierRun]) -> Grid:
    rows = [
        [
            run.job_id,
            run.first_month,
            run.months,
            *map(_percent, (run.relative_error, run.coverage)),
        ]
        for run in runs
    ]
    columns = ["Job", "From", "Months since", "Relative error, %", "Inside the interval, %"]
    return Grid("How earlier forecasts did", columns, rows, _ERROR)


def forecast(result: ForecastResult, outlook: Outlook) -> Report:
    best, semester, timeline = outlook.semesters[0], outlook.next_semester, outlook.timeline
    largest = np.argsort(-outlook.demand, kind="stable")[:_LISTED].tolist()
    classes = [result.classes[at] for at in largest]
    past = timeline.labels[: timeline.known][-_CHART_MONTHS:]
    guide = [
        [
            one.series,
            _percent(one.share),
            *(round(values[at, semester]) for values in (best.loans, best.low, best.high)),
        ]
        for at, one in zip(largest, classes, strict=True)
    ]
    remarks = [
        *map(list, list(result.skipped.items())[:_LISTED]),
        *([one.series, " ".join(one.remarks)] for one in classes if one.remarks),
    ]

    def only(limit: int) -> str:
        return f" These are the {limit} largest classes." if len(result.classes) > limit else ""

    sections: list[Chart | ChartPicker | Grid] = [
        ChartPicker(
            "Loans by class",
            [
                _class_chart(result.classes[at].series, outlook, at, past)
                for at in largest[:_CHARTS]
            ],
            f"The band should hold the true figure in 8 months out of 10.{only(_CHARTS)}",
        ),
        Grid(
            f"Purchasing guide for {result.next_semester}",
            ["Class", "Share, %", "Loans", "Low", "High"],
            guide,
            f"Each class's share of the semester's expected loans.{only(_LISTED)}",
        ),
        *_backtests(result.backtest),
        _earlier_runs(result.earlier_runs),
        _errors_by_class(classes),
        _grey_checks(classes),
        Grid("Remarks", ["Class", "Remark"], remarks),
    ]
    filled = [section for section in sections if not isinstance(section, Grid) or section.rows]
    return Report(_answer(result, classes[0]), filled)
