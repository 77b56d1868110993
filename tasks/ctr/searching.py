"""Sub-flows that race trials against each other, and the step that proposes their settings."""

import math
import random
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from nightmill import DataError, gather, progress, step
from nightmill.tasks.ctr import models
from nightmill.tasks.ctr.fitting import Chosen, advance, choose, fast_bfloat16
from nightmill.tasks.ctr.preparing import Shards
from nightmill.tasks.ctr.records import Member, Run, Settings, Trial

Method = Literal["grid", "random", "tpe"]
_CHUNK_MICROSECONDS = 10e6
_DEEP_ROWS = 50_000
_LARGE_ROWS = 200_000
_REFIT_ROWS = 1_000_000  # past this, the held-out rows are too few to be worth a second fit
_TPE_ROUND = 4
_LEADERS = 3


@dataclass(frozen=True)
class Timed:
    """Time stays out of a `Run`, so that a chunk's arguments repeat exactly."""

    run: Run
    seconds: float = 0


@dataclass(frozen=True)
class Coach:
    """How trials train on one set of shards."""

    data: Shards
    epochs: int | None = None
    gpu_queue: str | None = None

    @property
    def is_large(self) -> bool:
        return self.data.shape.rows > _LARGE_ROWS

    def visits(self, trial: Trial) -> int:
        """The most that a trial gets."""
        usual = min(max(1_000_000 // self.data.shape.rows, 3), 40)
        if trial.model == "gbdt-lr":  # its LR starts from the trees' own fit
            usual = 1
        return (self.epochs or usual) * len(self.data.training)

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
            call = advance(run, self.data, min(run.visits + stride, visits), visits, patience)
            done = await call.on(self.gpu_queue if model in models.DEEP else None)
            run, seconds = done.run, seconds + done.seconds
        return Timed(run, seconds)

    async def finish(self, timed: Timed) -> Timed:
        done = await self.train(timed, self.visits(timed.run.trial))
        return replace(done, run=replace(done.run, ended=done.run.ended or "all epochs"))

    async def race(self, trials: list[Trial], earlier: list[Timed]) -> list[Timed]:
        """After a first stretch, only the better part of all trials so far goes on."""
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


@step
def propose(
    model: str,
    fixed: Settings,
    tried: list[tuple[Settings, float | None]],
    count: int,
    method: Method,
    seed: int,
) -> list[Settings]:
    """Settings not yet tried. The grid starts next to the best so far and moves outwards."""
    space = models.space_of(model, fixed)
    grid = [dict(zip(space, values, strict=True)) for values in product(*space.values())]
    done = [settings for settings, _ in tried]
    untried = [settings for settings in grid if settings not in done]
    if method == "grid":
        centre = min(tried, key=lambda pair: pair[1] or math.inf)[0]

        def distance(settings: Settings) -> tuple[int, int, list[int]]:
            moves = [
                (space[name].index(value), at)
                for at, (name, value) in enumerate(settings.items())
                if value != centre[name]
            ]
            return len(moves), sum(rank for rank, _ in moves), [at for _, at in moves]

        return sorted(untried, key=distance)[:count]
    random.Random(seed + len(tried)).shuffle(untried)
    wanted = _parzen(space, tried, 4 * count, seed) if method == "tpe" else []
    return sorted(untried, key=lambda one: wanted.index(one) if one in wanted else len(wanted))[
        :count
    ]


def _parzen(
    space: models.Space, tried: list[tuple[Settings, float | None]], count: int, seed: int
) -> list[Settings]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    steps = {name: sorted(values) for name, values in space.items()}
    ranges: dict[str, optuna.distributions.BaseDistribution] = {
        name: optuna.distributions.IntDistribution(0, len(values) - 1)
        for name, values in steps.items()
    }
    sampler = optuna.samplers.TPESampler(n_startup_trials=_TPE_ROUND, seed=seed + len(tried))
    study = optuna.create_study(sampler=sampler)
    for settings, loss in tried:
        if loss is not None:
            places = {name: steps[name].index(value) for name, value in settings.items()}
            study.add_trial(optuna.create_trial(params=places, distributions=ranges, value=loss))
    asked = (study.ask(ranges).params for _ in range(count))
    return [{name: steps[name][places[name]] for name in space} for places in asked]


def usual_budget(model: str, rows: int) -> int:
    """On a small log, deep models take most of the time and seldom win, so `auto` stops short."""
    if model != "auto":
        return 4 if rows <= _LARGE_ROWS else 2
    return 12 if rows < _DEEP_ROWS else 14


async def find(
    coach: Coach, model: str, fixed: Settings, budget: int, method: Method, seed: int
) -> list[Timed]:
    """Half the budget tries models at their defaults; the rest tries the leaders' settings."""
    names = list(models.SPACES)[: math.ceil(budget / 2)] if model == "auto" else [model]
    is_deep = any(name in models.DEEP for name in names)
    bfloat16 = is_deep and await fast_bfloat16().on(coach.gpu_queue)

    def trial(name: str, settings: Settings) -> Trial:
        return Trial(name, settings, seed, bfloat16 and name in models.DEEP)

    progress(0.2, "trying models")
    board = await coach.race([trial(name, models.defaults(name, fixed)) for name in names], [])
    leaders = [one.run.trial.model for one in sorted(board, key=_loss)[:_LEADERS]]
    while (left := budget - len(board)) > 0:
        progress(0.2 + 0.7 * len(board) / budget, "trying settings")
        count = min(left, _TPE_ROUND * len(leaders))
        shares = {name: len(range(at, count, len(leaders))) for at, name in enumerate(leaders)}
        proposals = await gather(
            propose(name, fixed, _history(board, name), share, method, seed)
            for name, share in shares.items()
        )
        trials = [trial(n, one) for n, some in zip(leaders, proposals, strict=True) for one in some]
        if not trials:
            break
        board += await coach.race(trials, board)
    return sorted(board, key=_loss)


def _loss(timed: Timed) -> float:
    return timed.run.loss


def _history(board: list[Timed], model: str) -> list[tuple[Settings, float | None]]:
    runs = (one.run for one in board if one.run.trial.model == model)
    return [(run.trial.settings, run.loss if run.best else None) for run in runs]


async def blended(
    board: list[Timed], data: Shards, most: int, keep_all: bool = False
) -> tuple[Chosen, list[tuple[Run, Member]]]:
    """With `keep_all`, each keeps a share: one night's rows should not empty a blend."""
    usable = [(one.run, one.run.best) for one in board if one.run.best]
    if not usable:
        reasons = ", ".join(dict.fromkeys(str(one.run.ended) for one in board))
        raise DataError(f"No trial gave a model ({reasons}).")
    chosen = await choose([best.logits for _, best in usable], data.validation, most, keep_all)
    weighted = zip(usable, chosen.weights, strict=True)
    members = [(run, Member(run.trial, best.state, weight)) for (run, best), weight in weighted]
    # With no signal at all, every weight is 0 and the intercept gives the click rate.
    return chosen, [pair for pair in members if pair[1].weight] or members[:1]


async def refitted(coach: Coach, members: list[tuple[Run, Member]]) -> list[Member] | None:
    """The members trained again on all rows, each for as long as was best."""
    if coach.data.shape.rows > _REFIT_ROWS:
        return None

    async def again(run: Run, member: Member) -> Member | None:
        assert run.best
        trial, visits = run.trial, round(run.best.epoch * len(coach.data.training))
        if run.best.trees:
            trial = replace(trial, settings=trial.settings | {"trees": run.best.trees})
        whole_epochs = math.ceil(visits / len(coach.data.training)) * len(coach.data.training)
        done = await coach.train(Timed(Run(trial, run.origin)), whole_epochs)
        return replace(member, state=done.run.checkpoint) if done.run.checkpoint else None

    found = await gather(again(run, member) for run, member in members)
    return [member for member in found if member] if all(found) else None
