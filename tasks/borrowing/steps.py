"""The forecast's steps."""

from dataclasses import dataclass
from typing import Any

from nightmill import (
    Artifact,
    Report,
    Table,
    artifacts,
    earlier_outputs,
    read,
    read_batches,
    read_output,
    step,
    this_job,
)
from nightmill.tasks.borrowing.periods import Calendar, Timeline
from nightmill.tasks.borrowing.request import Columns, History

_CLASSES_PER_BLOCK = 2000
_BACKTESTS = 4
_EARLIER_RUNS = 12
# The most updates of the shared network. Backtests are many, and a little worse with fewer.
_UPDATES, _BACKTEST_UPDATES = 3000, 400


@dataclass(frozen=True)
class Summary:
    rows: Artifact
    result: dict[str, Any]
    report: Report


@step
def read_history(data: Table, columns: Columns, calendar: Calendar, horizon: int) -> History:
    import numpy as np

    from nightmill.tasks.borrowing.loans import read_loans, wide_months
    from nightmill.tasks.borrowing.panel import assemble

    # Wide files differ in their columns. Others are read together, which finds shared rows.
    files = data.each_file()
    is_wide = len(files) > 1 and wide_months(next(read_batches(files[0], 1)), columns)
    sheets = [read_loans(read(table), columns) for table in (files if is_wide else [data])]
    now = this_job().as_of
    panel = assemble(sheets, calendar, now.year * 12 + now.month - 1)
    classes, known = panel.loans.shape
    timeline = Timeline(calendar, panel.first, known).reaching(horizon)
    blocks = -(-classes // _CLASSES_PER_BLOCK)
    begun = (~np.isnan(panel.loans)).argmax(axis=1)
    earliest = max(calendar.year, *(begun[block::blocks].min() + 1 for block in range(blocks)))
    starts = [span.start for span in timeline.past_semesters.values() if span.start >= earliest]
    return History(
        loans=artifacts().put_arrays({"loans": panel.loans}),
        names=artifacts().put_json(panel.names),
        classes=classes,
        timeline=timeline,
        origins=starts[::-1][:_BACKTESTS],
        blocks=blocks,
        skipped=panel.skipped,
        notes=panel.notes,
        readings=[sheet.reading for sheet in sheets],
    )


@step
def forecast_block(
    loans: Artifact, timeline: Timeline, known: int, block: int, blocks: int, seed: int
) -> Artifact:
    """Forecasts every `blocks`-th class from the first `known` months."""
    from nightmill.tasks.borrowing.methods import forecast_all

    values = artifacts().get_arrays(loans)["loans"][block::blocks]
    updates = _UPDATES if known == timeline.known else _BACKTEST_UPDATES
    return artifacts().put_arrays(forecast_all(values, timeline.from_origin(known), updates, seed))


@step
def summarise(history: History, runs: list[list[Artifact]], horizon: int) -> Summary:
    """`runs` has the blocks of the forecast itself, then those of each backtest."""
    import numpy as np

    from nightmill.tasks.borrowing import findings, report

    store, blocks = artifacts(), history.blocks
    order = np.argsort(np.argsort(np.arange(history.classes) % blocks, kind="stable"))
    found = []
    for run in runs:
        parts = [store.get_arrays(block) for block in run]
        found.append({key: np.concatenate([p[key] for p in parts])[order] for key in parts[0]})
    loans, names = store.get_arrays(history.loans)["loans"], store.get_json(history.names)
    facts = findings.gather_findings(history, names, loans, found, horizon)
    earlier = [
        findings.score_earlier(facts, read_output("borrowing_forecasts", output.job_id))
        for output in earlier_outputs("borrowing_forecasts")[:_EARLIER_RUNS]
    ]
    result = findings.result(facts, [run for run in earlier if run])
    return Summary(store.put_frame(findings.rows(facts)), result, report.report(facts, result))
