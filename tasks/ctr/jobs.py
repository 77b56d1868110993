"""Click-through prediction: train, update, predict, A/B test and factor analysis."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any

from nightmill import (
    ColumnOf,
    DataError,
    GpuQueue,
    Ignore,
    Model,
    ModelVersion,
    NewModel,
    Outcome,
    Promote,
    RecordId,
    Report,
    Rows,
    Scores,
    Seed,
    Table,
    about,
    artifacts,
    cells,
    find_model,
    gather,
    job,
    needs_model,
    predict_table,
    progress,
    scorer,
)
from nightmill import artifacts as stored
from nightmill.storage.reading import layout
from nightmill.tasks.ctr import analysing, findings, fitting, models, preparing, reports, searching
from nightmill.tasks.ctr.records import DROPPED, JUDGE, TRAIN, VALIDATE, Blend, Run, Stored

Log = Annotated[Table, about("A log with one impression a row")]
Label = Annotated[str, ColumnOf(), about("Column of clicks: 1/0, 1/-1, yes/no, true/false, 是/否")]
ImpressionId = Annotated[
    str | None, ColumnOf(), about("Column of impression ids, to drop repeats; found by its name")
]
Time = Annotated[str | None, ColumnOf(), about("Column of impression times; found by default")]
_FEWEST_OF_A_CLASS = 2
_MAX_MEMBERS = 4


def _shortage(division: preparing.Division, roles: list[int], fewest: int) -> str | None:
    """Why the rows cannot be learnt from, if they cannot."""
    rows, clicks = sum(division.rows[TRAIN:]), sum(division.clicks[TRAIN:])
    least = min(min(division.clicks[r], division.rows[r] - division.clicks[r]) for r in roles)
    if least >= fewest:
        return None
    held = f", of which {sum(division.clicks[VALIDATE:]):,} are held out" if len(roles) > 1 else ""
    return (
        f"The log has {rows:,} usable rows ({division.rows[DROPPED]:,} were dropped) with "
        f"{clicks:,} clicks{held}. Its training and held-out rows each need at least {fewest} "
        f"clicks and {fewest} impressions without one."
    )


@job("ctr.train")
async def train(
    data: Log,
    label: Label,
    ignore: Ignore = (),
    model: Annotated[models.Name, about("auto searches the models and may blend them")] = "auto",
    trials: Annotated[
        int | None, about("The budget; with 24, auto tries all twelve models", ge=1, le=500)
    ] = None,
    search: Annotated[searching.Method, about("How settings are searched")] = "grid",
    id: ImpressionId = None,
    time: Time = None,
    min_count: Annotated[
        int | None, about("Values seen fewer times are pooled; up to 5 by default", ge=1, le=10**6)
    ] = None,
    epochs: Annotated[int | None, about("The most passes over the rows", ge=1, le=200)] = None,
    size: Annotated[int | None, about("Embedding size, or MLR's regions", ge=1, le=128)] = None,
    width: Annotated[int | None, about("Units in each hidden layer", ge=1, le=2048)] = None,
    layers: Annotated[int | None, about("Hidden layers", ge=1, le=8)] = None,
    dropout: Annotated[float | None, about("Share of units dropped", ge=0, le=0.9)] = None,
    batch: Annotated[int | None, about("Rows in a deep model's batch", ge=8, le=16384)] = None,
    rate: Annotated[float | None, about("Learning rate", gt=0, le=1000)] = None,
    l2: Annotated[float | None, about("Weight penalty", ge=0, le=1000)] = None,
    gpu_queue: GpuQueue = None,
    seed: Seed = 0,
    promote: Promote = False,
) -> Outcome:
    """Learn the chance of a click from a log of impressions."""
    progress(0, "reading")
    log = await preparing.read_log(data, label, ignore, id, time)
    rival = await fitting.current_champion(False)
    if rival and rival.model.log.identity.keys() <= log.columns.kinds.keys():
        # Rows are recognised as the champion recognised them, to know which it has learnt.
        log = replace(log, columns=replace(log.columns, identity=rival.model.log.identity))
    else:
        rival = None
    division = await preparing.divided(log, "train", rival.model if rival else None)
    if problem := _shortage(division, [TRAIN, VALIDATE], _FEWEST_OF_A_CLASS):
        raise DataError(f"{problem} Is '{log.columns.label}' the label, with 0 for no click?")
    progress(0.1, "encoding")
    fitted = await preparing.fit_fields(division, log.columns, min_count)
    shards, all_rows = await preparing.sharded(log, division, fitted)

    given = {"size": size, "width": width, "layers": layers, "dropout": dropout, "batch": batch}
    given |= {"rate": rate, "l2": l2}
    fixed = {name: float(value) for name, value in given.items() if value is not None}
    coach, is_auto = searching.Coach(shards, epochs, gpu_queue), model == "auto"
    budget = trials or searching.usual_budget(model, fitted.shape.rows)
    board = await searching.find(coach, model, fixed, budget, search, seed)
    chosen, members = await searching.blended(board, shards, _MAX_MEMBERS if is_auto else 1)

    progress(0.9, "final fit")
    blend = Blend([member for _, member in members], chosen.intercept, division.trained)
    new = Stored(
        fitted.columns, log.columns, fitted.fields, fitted.shape, division.window, blend, blend
    )
    contest = None
    if rival and rival.model.window == new.window:
        judged = await fitting.judge(division, VALIDATE, new, rival, rival.model.validated)
        contest = judged.contest if judged else None
    if final := await searching.refitted(replace(coach, data=all_rows), members):
        new = replace(new, served=Blend(final, chosen.intercept, division.kept))
    result = reports.training_result(board, chosen, blend, division)
    return Outcome(
        result,
        model=NewModel(
            "ctr",
            new,
            reports.metrics(chosen.quality, blend),
            contest,
            promote,
            new.log.label,
            new.columns,
        ),
        report=reports.training(board, chosen, blend, division),
        reading=[log.reading],
    )


def _check_batch(params: Any) -> None:
    model = Stored.of(find_model("ctr").payload)
    columns = (model.log.label, *model.columns)
    layout.check(artifacts(), replace(params.data, expect=columns), columns)


@job("ctr.update", check=_check_batch)
async def update(
    data: Log,
    min_rows: Annotated[int, about("It waits until there are this many new rows", ge=1)] = 1000,
    epochs: Annotated[int, about("The most passes over the new rows", ge=1, le=200)] = 10,
    gpu_queue: GpuQueue = None,
    promote: Promote = False,
) -> Outcome:
    """Fine-tune the champion on new impressions, and promote it only if it is then better."""
    progress(0, "reading")
    rival = await fitting.current_champion(True)
    assert rival
    old = rival.model
    log = await preparing.read_batch(data, old)
    division = await preparing.divided(log, "update", old)
    rows = sum(division.rows[TRAIN:])
    problem = _shortage(division, [TRAIN, VALIDATE, JUDGE], _FEWEST_OF_A_CLASS)
    if rows < min_rows:
        problem = f"The batch has {rows:,} new usable rows, and an update needs {min_rows:,}."
    if problem:
        answer = [
            f"Waiting for more data: version {rival.version} stays the champion. {problem}",
            "These rows were not learnt: give them again with the next batch.",
        ]
        result = {"waiting": True, "reason": problem, "rows": rows}
        return Outcome(result, report=Report(answer), reading=[log.reading])

    progress(0.2, "fine-tuning")
    fitted = await preparing.fit_fields(division, log.columns, None, old.fields)
    shards, all_rows = await preparing.sharded(log, division, fitted)
    coach = searching.Coach(shards, epochs, gpu_queue)
    tuned = old.served.members
    starts = await gather(fitting.grow(one.state, old.shape, fitted.shape) for one in tuned)
    board = await gather(
        coach.finish(searching.Timed(Run(member.trial, start)))
        for member, start in zip(tuned, starts, strict=True)
    )
    chosen, members = await searching.blended(board, shards, _MAX_MEMBERS, keep_all=True)

    progress(0.8, "judging")
    blend = Blend([member for _, member in members], chosen.intercept, division.trained)
    new = replace(old, fields=fitted.fields, shape=fitted.shape, served=blend, validated=blend)
    judged = await fitting.judge(division, JUDGE, new, rival, old.served)
    contest = None
    if judged:
        # On scrambled labels a flatter model has the lower loss, and is no better.
        is_better = judged.contest.ours < judged.contest.theirs and judged.beats_chance
        contest = replace(judged.contest, won=is_better)
    if final := await searching.refitted(replace(coach, data=all_rows), members):
        new = replace(new, served=Blend(final, chosen.intercept, division.kept))
    new_values = sum(fitted.shape.sizes) - sum(old.shape.sizes)
    quality = judged.ours if judged else chosen.quality
    return Outcome(
        {"waiting": False, "rows": rows, "new_values": new_values, "contest": contest},
        model=NewModel(
            "ctr",
            new,
            reports.metrics(quality, blend),
            contest,
            promote,
            new.log.label,
            new.columns,
        ),
        report=reports.updating(board, chosen, judged, division, new_values),
        reading=[log.reading],
    )


@job("ctr.predict", check=needs_model("ctr"))
async def predict(
    data: Annotated[Table, about("Impressions with the columns that the model uses")],
    id: RecordId = None,
    click_value: Annotated[float, about("What a click is worth", ge=0, le=1e12)] = 1.0,
    model_version: ModelVersion = None,
) -> Outcome:
    """Give each impression its chance of a click, and a bid."""
    found = await predict_table("ctr", data, id, model_version, click_value=click_value)
    totals = await analysing.total_predictions(found.parts)
    result = {
        "rows": totals.rows,
        "model_version": found.model.version,
        "expected_clicks": totals.clicks,
    }
    report = reports.predicting(totals, found.model.version, click_value)
    return found.outcome("ctr_predictions", result, report, built_in=True)


def _check_test(params: Any) -> None:
    if cells.match_name(params.arm, [params.label]):
        raise DataError("--arm and --label name the same column.")
    if params.share and (len(params.share) < 2 or min(params.share) <= 0):
        raise DataError("Give --share once for each arm, the control first: --share 9 --share 1.")


@job("ctr.abtest", check=_check_test)
async def abtest(
    data: Log,
    label: Label,
    arm: Annotated[str, ColumnOf(), about("Column that names each impression's arm or version")],
    control: Annotated[str | None, about("The arm to compare the others with")] = None,
    share: Annotated[
        Sequence[float], about("Planned traffic of each arm: the control, then by name")
    ] = (),
    id: ImpressionId = None,
) -> Outcome:
    """Compare the click rates of the arms of a live test."""
    log = await preparing.read_log(data, label, (), id, None)
    division = await preparing.divided(log, "describe")
    test, reading = await analysing.compare_arms(division, arm, control, list(share))
    log.reading.absorb(reading)
    log.reading.columns[log.columns.label] = "label"
    test = replace(test, verdict=findings.verdict(test))
    return Outcome(test, report=findings.testing(test), reading=[log.reading])


@job("ctr.factors")
async def factors(
    data: Log,
    label: Label,
    ignore: Ignore = (),
    levels: Annotated[int, about("The most levels of a factor; others pool", ge=2, le=500)] = 30,
    id: ImpressionId = None,
    time: Time = None,
) -> Outcome:
    """Show what drives clicks: the click rate and odds ratio of each level of each factor."""
    log = await preparing.read_log(data, label, ignore, id, time)
    division = await preparing.divided(log, "describe")
    if _shortage(division, [TRAIN], 1):
        raise DataError(f"Column '{log.columns.label}' needs both clicks and non-clicks.")
    found, uses = await analysing.fit_factors(division, log.columns, levels)
    counts = await gather(analysing.count_levels(group, found) for group in division.groups)
    effects = await analysing.estimate(division, log.columns, found, [one.counts for one in counts])
    for one in counts:
        log.reading.absorb(one.reading)
    preparing.note_uses(log, uses)
    result, report = findings.factors(effects)
    return Outcome(
        result, {"ctr_factors": Rows([effects.table], built_in=True)}, None, report, [log.reading]
    )


@scorer("ctr")
def load(model: Model) -> Callable[..., Scores]:
    from nightmill.tasks.ctr.scorer import Scorer

    return Scorer(model.payload, stored()).score
