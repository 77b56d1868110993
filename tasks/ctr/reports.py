"""The results and pages of the jobs that train and use a model."""

from collections import Counter
from typing import Any

from nightmill import Cell, Chart, Grid, Report, Series
from nightmill.tasks.ctr import models
from nightmill.tasks.ctr.analysing import Totals
from nightmill.tasks.ctr.fitting import Chosen, Judged
from nightmill.tasks.ctr.preparing import Division
from nightmill.tasks.ctr.records import JUDGE, TRAIN, VALIDATE, Blend, Quality
from nightmill.tasks.ctr.searching import Timed

_SCORES = (
    "AUC is how often a click is ranked above a non-click: 0.5 is chance, 1 is perfect. Lower log "
    "loss is better. Calibration is predicted clicks over actual clicks: 1 is right."
)
_CURVES = 6


def _name(blend: Blend) -> str:
    return " + ".join(dict.fromkeys(member.trial.model for member in blend.members))


def _cells(quality: Quality | None) -> list[Cell]:
    values = vars(quality).values() if quality else [None] * 3
    return [None if value is None else round(value, 4) for value in values]


def metrics(quality: Quality, blend: Blend) -> dict[str, Any]:
    return {"model": _name(blend), **vars(quality)}


def _shares(blend: Blend) -> list[float]:
    total = sum(member.weight for member in blend.members)
    return [member.weight / total if total else 1 for member in blend.members]


def training_result(
    board: list[Timed], chosen: Chosen, blend: Blend, division: Division
) -> dict[str, Any]:
    leaderboard = [
        {"model": one.run.trial.model, "settings": one.run.trial.settings}
        | (vars(one.run.best.quality) | {"epoch": one.run.best.epoch} if one.run.best else {})
        | {"seconds": round(one.seconds, 2), "ended": one.run.ended}
        for one in board
    ]
    return vars(chosen.quality) | {
        "kept": [
            {"model": member.trial.model, "settings": member.trial.settings, "share": share}
            for member, share in zip(blend.members, _shares(blend), strict=True)
        ],
        "baseline_log_loss": chosen.baseline,
        "split": "time" if division.by_time else "hash",
        "training_rows": division.rows[TRAIN],
        "validation_rows": division.rows[VALIDATE],
        "leaderboard": leaderboard,
    }


def _charts(board: list[Timed], chosen: Chosen) -> list[Chart]:
    predicted, actual, low, high = (
        [100 * value for value in column] for column in zip(*chosen.reliability, strict=True)
    )
    seen: Counter[str] = Counter()
    curves = []
    for run in (one.run for one in board[:_CURVES] if one.run.curve):
        seen[model := run.trial.model] += 1
        name = model if seen[model] == 1 else f"{model} ({seen[model]})"
        epochs, losses = zip(*run.curve, strict=True)
        curves.append(Series(name, epochs, losses, "line" if len(epochs) > 1 else "points"))
    ends = [min(predicted), max(predicted)]
    return [
        Chart(
            "ROC curve",
            [Series("model", *chosen.roc), Series("chance", [0, 1], [0, 1], "dashed")],
            "Share of non-clicks taken",
            "Share of clicks caught",
            "Taking impressions from the likeliest down. Nearer the top left is better.",
        ),
        Chart(
            "Calibration",
            [
                Series("a tenth of the rows", predicted, actual, "points", low, high),
                Series("perfect", ends, ends, "dashed"),
            ],
            "Predicted CTR, %",
            "Actual CTR, %",
            "Bids are sound where the points lie on the line.",
        ),
        Chart("Training curves", curves, "Epoch", "Validation log loss"),
    ]


def training(board: list[Timed], chosen: Chosen, blend: Blend, division: Division) -> Report:
    quality, auc = chosen.quality, chosen.quality.auc or 0.5
    count = len(blend.members)
    kept = f"a blend of {count} ({_name(blend)})" if count > 1 else _name(blend)
    held = "the newest {:,} impressions" if division.by_time else "{:,} held-out impressions"
    answer = [
        f"Kept {kept}, the best of {len(board)} trial{'s' * (len(board) > 1)}.",
        f"On {held.format(division.rows[VALIDATE])} it ranks a click above a non-click {auc:.1%} "
        f"of the time. Its log loss is {quality.log_loss:.4f}, against {chosen.baseline:.4f} for "
        "always predicting the average.",
    ]
    if auc > 0.98:
        answer.append(
            "That is suspiciously good. If a column is known only after the click, --ignore it."
        )
    elif quality.log_loss > 0.998 * chosen.baseline:
        answer.append("These columns say little or nothing about clicks.")
    rows: list[list[Cell]] = [["kept", *_cells(quality), None, None, "", _name(blend)]]
    for one in board:
        run, best = one.run, one.run.best
        ended = f"{run.ended}{', kept' * any(m.trial == run.trial for m in blend.members)}"
        rows.append(
            [
                run.trial.model,
                *_cells(best.quality if best else None),
                round(best.epoch, 2) if best else None,
                round(one.seconds, 1),
                ended,
                models.describe(run.trial),
            ]
        )
    heads = ["Model", "AUC", "Log loss", "Calibration", "Epoch", "Seconds", "Ended", "Settings"]
    note = f"{_SCORES} A trial's log loss is after calibrating it, and its calibration before."
    return Report(answer, [Grid("Leaderboard", heads, rows, note), *_charts(board, chosen)])


def updating(
    board: list[Timed], chosen: Chosen, judged: Judged | None, division: Division, new_values: int
) -> Report:
    rows = sum(division.rows[TRAIN:])
    answer = [f"Fine-tuned on {rows:,} new impressions, which brought {new_values:,} new values."]
    if not judged:
        answer.append(f"{division.rows[JUDGE]:,} held-out rows are too few to judge it by.")
        return Report(answer, _charts(board, chosen))
    contest = judged.contest
    held = "the newest {:,}" if division.by_time else "{:,} held-out"
    word = "better" if contest.ours < contest.theirs else "no better"
    answer.append(f"On {held.format(contest.rows)} impressions it is {word} than the champion.")
    if not judged.beats_chance:
        answer.append(
            "It ranks those impressions no better than chance, so it cannot win. Check that the "
            "batch's labels belong to their rows."
        )
    scores = [
        ["fine-tuned", *_cells(judged.ours)],
        [f"version {contest.champion_version}", *_cells(judged.theirs)],
    ]
    grid = Grid(
        "Against the champion", ["Model", "AUC", "Log loss", "Calibration"], scores, _SCORES
    )
    return Report(answer, [grid, *_charts(board, chosen)])


def predicting(totals: Totals, version: int, click_value: float) -> Report:
    answer = [
        f"Version {version} expects {totals.clicks:,.1f} clicks from {totals.rows:,} impressions, "
        f"a CTR of {totals.clicks / totals.rows:.2%}.",
        f"At {click_value:g} a click, the bids add up to {totals.clicks * click_value:,.2f}.",
    ]
    bars = Series("impressions", list(totals.histogram), list(totals.histogram.values()), "bars")
    return Report(answer, [Chart("Chances of a click", [bars], "Chance, %", "Impressions")])
