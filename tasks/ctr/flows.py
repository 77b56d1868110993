"""Preparing a log, racing trials on it and keeping a blend; and the jobs that describe one."""

import math
from dataclasses import dataclass, replace
from itertools import chain

from nightmill import (
    DataError,
    NewModel,
    Outcome,
    Part,
    Rows,
    Table,
    gather,
    predict_table,
    progress,
)
from nightmill.tasks.ctr import reports
from nightmill.tasks.ctr.maths import models
from nightmill.tasks.ctr.records import (
    JUDGE,
    TRAIN,
    TREE_ROWS,
    VALIDATE,
    Blend,
    Chosen,
    ClickModel,
    DividedLog,
    Fitted,
    Judged,
    Log,
    Member,
    NamedColumns,
    Run,
    Settings,
    Shards,
    Timed,
    TrainingSettings,
    Trial,
    UpdateResult,
)
from nightmill.tasks.ctr.steps import analysing, preparing, searching, training

SHARD_CELLS = 12_000_000  # 48 MB of codes in memory
_CHUNK_MICROSECONDS = 10e6  # the work that a lost worker takes with it
_INTERACTION_GAIN = 0.005  # the share of LR's log loss beyond which a gain is more than noise
_LARGE_ROWS = 200_000  # past this, one shard is enough to compare trials by
_REFIT_ROWS = 1_000_000  # past this, the held-out rows are too few to be worth a second fit
_SCOUTING_ROWS = 40_000  # on a much larger log, trees are compared after growing on so many
_LEADERS = 3  # models whose settings are searched: the default budget gives each two trials
_MAX_MEMBERS = 4  # each adds to the time of every prediction


async def train(
    data: Table, given: NamedColumns, settings: TrainingSettings, promote: bool
) -> Outcome:
    progress(0, "reading")
    log = await _divided(*await preparing.read_log(data, given, "train"))
    if problem := reports.shortage(log, [TRAIN, VALIDATE]):
        raise DataError(f"{problem} Is '{log.columns.label}' the label, with 0 for no click?")
    progress(0.1, "encoding")
    fitted = await preparing.fit_fields(log, settings.min_count)
    shards, all_rows, by_user = await _sharded(log, fitted)
    board = await Trainer(shards, settings).search()
    new, chosen, _ = await _new_model(log, fitted, board, shards, Trainer(all_rows, settings))
    unseen = None
    if by_user:  # the blend's members once more, without the users who then score them
        again = await Trainer(replace(by_user, validation=[]), settings).refit_all(
            board, new.payload.validated
        )
        unseen = await training.score(again, chosen.bias, by_user) if again else None
    result, report = reports.training(board, chosen, new.payload, log, unseen)
    return Outcome(result, {}, replace(new, promote=promote), report, [log.reading])


async def update(
    data: Table, impressions: str | None, min_rows: int, settings: TrainingSettings, promote: bool
) -> Outcome:
    progress(0, "reading")
    batch, parts, data = await preparing.read_batch(data, impressions)
    log = await _divided(batch, parts)
    old, rows = log.champion, sum(log.rows[TRAIN:])
    assert old and log.rival
    problem = reports.shortage(log, [TRAIN, VALIDATE, JUDGE])
    if rows < min_rows:
        problem = (
            f"The batch has {rows:,} new usable impressions, and an update needs {min_rows:,}."
        )
    if problem:
        result = UpdateResult(True, rows, reason=problem)
        return Outcome(result, {}, None, reports.waiting(log.rival.version, problem), [log.reading])

    progress(0.2, "fine-tuning")
    fitted = await preparing.fit_fields(log, None)
    shards, all_rows, _ = await _sharded(log, fitted)

    async def tuned(member: Member) -> Timed:
        start = await training.grow(member.state, old.shape, fitted.shape)
        return await Trainer(shards, settings).finish(Timed(Run(member.trial, start)))

    board = await gather(map(tuned, old.served.members))
    new, chosen, judged = await _new_model(log, fitted, board, shards, Trainer(all_rows, settings))
    result = UpdateResult(False, rows, sum(fitted.shape.sizes) - sum(old.shape.sizes), new.contest)
    report = reports.updating(result, board, chosen, judged, log)
    new = replace(new, promote=promote, memory=log.rival.memory)
    return Outcome(result, {}, new, report, [log.reading], input=data)


async def predict(
    data: Table, id_column: str | None, click_value: float, version: int | None
) -> Outcome:
    found = await predict_table("ctr", data, id_column, version, click_value=click_value)
    result, histogram = await analysing.total_chances(found.parts, found.model.version)
    report = reports.predicting(result, histogram, click_value)
    return found.outcome("ctr_predictions", result, report, built_in=True)


async def abtest(
    data: Table, given: NamedColumns, arm: str, control: str | None, shares: list[float]
) -> Outcome:
    log = await _divided(*await preparing.read_log(data, given, "describe"))
    test, reading = await analysing.compare_arms(log, arm, control, shares)
    test = replace(test, verdict=reports.verdict(test))
    return Outcome(test, report=reports.testing(test), reading=[reading])


async def factors(data: Table, given: NamedColumns, levels: int) -> Outcome:
    log = await _divided(*await preparing.read_log(data, given, "describe"))
    if not 0 < log.clicks[TRAIN] < log.rows[TRAIN]:
        raise DataError(f"Column '{log.columns.label}' needs both clicks and non-clicks.")
    fitted = await preparing.fit_factors(log, levels)
    shards, *_ = await _sharded(log, fitted)
    effects = await analysing.estimate(log, fitted, [p for shard in shards.training for p in shard])
    tables = {"ctr_factors": Rows([effects.table], built_in=True)}
    report = reports.factors(effects, reports.doubted_inputs(fitted.columns, log))
    return Outcome(effects.result, tables, None, report, [log.reading])


async def _divided(log: Log, parts: list[Part]) -> DividedLog:
    size = min(5, math.ceil(len(parts) / 4))  # four chunks or more, of five parts at most
    groups = (parts[start : start + size] for start in range(0, len(parts), size))
    return await preparing.divide(
        log, await gather(preparing.survey(g, log.columns) for g in groups)
    )


async def _sharded(log: DividedLog, fitted: Fitted) -> tuple[Shards, Shards, Shards | None]:
    """The shards for the search, those of all rows for the final fit, and those split by user."""
    shape, reading = fitted.shape, log.reading
    # A narrow log counts as 24 slots, which keeps a shard to half a million rows.
    count = math.ceil(shape.rows * max(sum(shape.slots), 24) / SHARD_CELLS)
    user = log.columns.user if fitted.users_repeat else None
    groups = await gather(preparing.encode(group, fitted, count, user) for group in log.groups)
    for group in groups:
        reading.absorb(group.reading)
    reading.columns |= fitted.uses | {log.columns.label: "label"}
    if impressions := log.columns.impressions:
        reading.columns[impressions] = "impressions"
    if time := log.columns.time:
        use = fitted.uses.get(time, "")
        reading.columns[time] = f"time: {use}" if use.startswith(("hour", "week")) else "time"
    shards = [[group.training[shard] for group in groups] for shard in range(count)]
    held_out = [group.held_out for group in groups]
    everything = [shard + held_out[at::count] for at, shard in enumerate(shards)]
    by_user = None
    if user:
        *known, strangers = map(list, zip(*(group.by_user for group in groups), strict=True))
        by_user = Shards(shape, known, strangers)
    search = Shards(shape, shards, [group.validation for group in groups])
    return search, Shards(shape, everything, []), by_user


async def _new_model(
    log: DividedLog, fitted: Fitted, board: list[Timed], data: Shards, final: "Trainer"
) -> tuple[NewModel, Chosen, Judged | None]:
    """Blends the trials, judges the blend against the champion, and fits it again on all rows."""
    usable = [(one.run, one.run.best) for one in board if one.run.best]
    if not usable:
        reasons = ", ".join(dict.fromkeys(str(one.run.ended) for one in board))
        raise DataError(f"No trial gave a model ({reasons}).")
    is_update = log.purpose == "update"  # which keeps all: one night should not empty a blend
    most = _MAX_MEMBERS if final.settings.model == "auto" else 1
    chosen = await training.choose([b.logits for _, b in usable], data.validation, most, is_update)
    weighted = zip(usable, chosen.weights, strict=True)
    members = [Member(run.trial, best.state, weight) for (run, best), weight in weighted]
    # With no signal at all, every weight is 0 and the bias gives the click rate.
    members = [member for member in members if member.weight] or members[:1]

    progress(0.9, "final fit")
    blend = Blend(members, chosen.bias, log.trained)
    new = ClickModel(
        fitted.columns, log.columns, fitted.fields, fitted.shape, log.window, blend, blend
    )
    judged, old = None, log.champion
    if log.rival and old and old.window == new.window:
        judged = await training.judge(log, new, log.rival)
    if fitted.shape.rows <= _REFIT_ROWS and (again := await final.refit_all(board, blend)):
        new = replace(new, served=Blend(again, chosen.bias, log.kept))
    quality = judged.ours if judged and is_update else chosen.quality
    metrics = {"model": blend.name} | vars(quality)
    contest, label = judged.contest if judged else None, log.columns.label
    return NewModel("ctr", new, metrics, contest, target=label, columns=new.columns), chosen, judged


@dataclass(frozen=True)
class Trainer:
    """How trials train on one set of shards."""

    data: Shards
    settings: TrainingSettings

    @property
    def is_large(self) -> bool:
        return self.data.shape.rows > _LARGE_ROWS

    def visits(self, trial: Trial) -> int:
        """The most that a trial gets."""
        if trial.model == "gbdt-rates":  # it counts each row once
            return len(self.data.training)
        usual = min(max(1_000_000 // self.data.shape.rows, 3), 40)
        if trial.model == "gbdt-lr":  # its LR starts from the trees' own fit
            usual = 1
        return (self.settings.epochs or usual) * len(self.data.training)

    def first_visits(self, trial: Trial) -> int:
        """What a trial gets before it is compared with the others."""
        return 1 if self.is_large else math.ceil(self.visits(trial) / 2)

    async def train(self, timed: Timed, visits: int) -> Timed:
        run, seconds, shape = timed.run, timed.seconds, self.data.shape
        model = run.trial.model
        if models.weights(run.trial, shape) > models.MAX_WEIGHTS:
            return Timed(replace(run, ended="too large: raise --min-count"))
        if model == "fnn" and not run.origin:
            settings = models.defaults("fm", {"size": run.trial.settings["size"]})
            fm = Trial("fm", settings, run.trial.seed)
            start = await self.train(Timed(Run(fm)), self.first_visits(fm))
            if not start.run.best:
                return Timed(replace(run, ended=start.run.ended))
            run, seconds = replace(run, origin=start.run.best.state), start.seconds
        shard_cost = models.microseconds(run.trial, shape) * shape.rows / len(self.data.training)
        stride = max(1, int(_CHUNK_MICROSECONDS / shard_cost))
        patience = 1 if self.is_large else 3
        while not run.ended and run.visits < visits:
            call = training.advance(
                run, self.data, min(run.visits + stride, visits), visits, patience
            )
            done = await call.on(self.settings.gpu_queue if model in models.DEEP else None)
            run, seconds = done.run, seconds + done.seconds
        return Timed(run, seconds)

    async def finish(self, timed: Timed) -> Timed:
        done = await self.train(timed, self.visits(timed.run.trial))
        return replace(done, run=replace(done.run, ended=done.run.ended or "all epochs"))

    async def race(self, trials: list[Trial], earlier: list[Timed]) -> list[Timed]:
        """After a first stretch, only the better part of all trials so far goes on."""
        if not trials:
            return []
        started = await gather(self.train(Timed(Run(t)), self.first_visits(t)) for t in trials)
        losses = sorted(self._early_loss(one.run) for one in earlier + started)
        bar = losses[min(max(len(losses) // (4 if self.is_large else 2), 1), len(losses) - 1)]

        async def carry_on(timed: Timed) -> Timed:
            run = timed.run
            if run.ended or run.loss <= bar or run.visits == self.visits(run.trial):
                return await self.finish(timed)
            return replace(timed, run=replace(run, ended="stopped early"))

        return await gather(map(carry_on, started))

    def _early_loss(self, run: Run) -> float:
        until = self.first_visits(run.trial) / len(self.data.training)
        return min((loss for epoch, loss in run.curve if epoch <= until), default=math.inf)

    @property
    def budget(self) -> int:
        if self.settings.model != "auto":
            return self.settings.trials or (2 if self.is_large else 4)
        return self.settings.trials or 13

    @property
    def scouts(self) -> bool:
        return self.budget > 1 and self.data.shape.rows > 2 * _SCOUTING_ROWS

    async def search(self) -> list[Timed]:
        """Half the budget tries models at their defaults; the rest tries the leaders' settings."""
        given, names = self.settings, list(models.SPACES)[: self.budget // 2 + 1]
        names = names if given.model == "auto" else [given.model]

        async def trial(name: str, settings: Settings) -> Trial:
            bfloat16 = name in models.DEEP and await training.fast_bfloat16().on(given.gpu_queue)
            is_scout = name in models.BOOSTED and self.scouts
            return Trial(
                name, settings, given.seed, bfloat16, _SCOUTING_ROWS if is_scout else TREE_ROWS
            )

        async def at_defaults(names: list[str]) -> list[Trial]:
            return await gather(trial(n, models.defaults(n, given.fixed)) for n in names)

        async def alone(name: str) -> list[Timed]:
            return await self.race(await at_defaults([name]), board)

        async def proposed(name: str, count: int) -> list[Trial]:
            runs = (one.run for one in board if one.run.trial.model == name)
            tried = [(run.trial.settings, run.loss if run.best else None) for run in runs]
            some = await searching.propose(
                name, given.fixed, tried, count, given.search, given.seed
            )
            return await gather(trial(name, settings) for settings in some)

        progress(0.2, "trying models")
        # On a large log trees take as long as a deep model, which then does not wait for them.
        slow = [name for name in names if name in models.BOOSTED and self.scouts]
        quick = await at_defaults([name for name in names if name not in slow])
        board: list[Timed] = await self.race(quick, [])
        if given.model == "auto" and not given.trials and _embeddings_pay(board):
            slow.append("deepfm")
        board += chain(*await gather(alone(name) for name in slow))
        leaders = [one.run.trial.model for one in _best_first(board)[:_LEADERS]]
        while (left := self.budget - len(board)) > 0:
            progress(0.2 + 0.7 * len(board) / self.budget, "trying settings")
            turns = (leaders * searching.ROUND)[:left]
            proposals = await gather(proposed(name, turns.count(name)) for name in leaders)
            if not (trials := [one for some in proposals for one in some]):
                break
            board += await self.race(trials, board)
        return _best_first(await self._regrown(board))

    async def _regrown(self, board: list[Timed]) -> list[Timed]:
        """Each model's best scout grows its trees again on more rows, unless LR has beaten it."""
        linear = (self._early_loss(one.run) for one in board if one.run.trial.model == "lr")
        bar = min(linear, default=math.inf)
        best = {one.run.trial.model: one.run for one in reversed(_best_first(board))}

        async def regrown(timed: Timed) -> Timed:
            run, trial = timed.run, timed.run.trial
            is_hopeful = run is best[trial.model] and self._early_loss(run) < bar
            if trial.tree_rows == TREE_ROWS or not is_hopeful:
                return timed
            return await self.finish(Timed(Run(replace(trial, tree_rows=TREE_ROWS)), timed.seconds))

        return await gather(map(regrown, board))

    async def refit(self, run: Run, member: Member) -> Member | None:
        """The member trained again, for as long as was best."""
        assert run.best
        trial, shards = run.trial, len(self.data.training)
        if run.best.trees:
            trial = replace(trial, settings=trial.settings | {"trees": run.best.trees})
        done = await self.train(Timed(Run(trial, run.origin)), math.ceil(run.best.epoch) * shards)
        return replace(member, state=done.run.checkpoint) if done.run.checkpoint else None

    async def refit_all(self, board: list[Timed], blend: Blend) -> list[Member]:
        """None of them, if one fails."""
        runs = [next(t.run for t in board if t.run.trial == one.trial) for one in blend.members]
        again = await gather(map(self.refit, runs, blend.members))
        return list(filter(None, again)) if all(again) else []


def _embeddings_pay(board: list[Timed]) -> bool:
    """Deep models are slow, so one is tried only where a quick model with embeddings leads."""
    linear = next(timed.run.loss for timed in board if timed.run.trial.model == "lr")
    best = _best_first(board)[0].run
    return best.trial.model in models.EMBEDDING and best.loss < (1 - _INTERACTION_GAIN) * linear


def _best_first(board: list[Timed]) -> list[Timed]:
    return sorted(board, key=lambda timed: timed.run.loss)
