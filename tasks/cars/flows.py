"""Training the methods side by side and keeping one; and valuing cars."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from nightmill import (
    Artifact,
    DataError,
    NewModel,
    Outcome,
    Rows,
    Table,
    gather,
    predict_table,
    progress,
    restored,
)
from nightmill.tasks.cars import reports, steps, stock
from nightmill.tasks.cars.records import (
    CAUTION,
    MEMBERS,
    SETTINGS,
    CarModel,
    Dataset,
    Errors,
    Listings,
    Member,
    Method,
    MethodScores,
    NewestScores,
    Regressor,
    RegressorKind,
    Trained,
    TrainingResult,
    TrainingSettings,
    Valuation,
)
from nightmill.tasks.learning.network import Network

MAX_MARQUARDT_WEIGHTS = 5000
_WORK_PER_CHUNK = 2e11  # multiplications
_GENERATIONS_BETWEEN_MIGRATIONS = 25
_KERNEL_ROWS = 15_000  # its time is cubic, and its matrix then takes 0.9 GB
_TRIALS_PER_GENERATION = 6
_ROWS_TO_COMPARE = 20_000
_MEMBERS_FOR_NEWEST = 3  # the heaviest; all of them would make training a third longer
_EXPLAINED_PER_CHUNK = 500
_CHUNKS_IN_LOOKUP = 10
MAX_EXPLAINED = 100_000
_SHOWN_BESIDE: dict[str, list[Method]] = {
    "auto": list(get_args(Method)),
    "linear": [],
    "bp": ["linear"],
    "ga-bp": ["linear", "bp"],
    "ensemble": ["linear"],
}


async def train(
    data: Table,
    target: str,
    ignore: list[str],
    method: Literal["auto", Method],
    settings: TrainingSettings,
    promote: bool,
) -> Outcome:
    progress(0.02, "reading")
    listings = await steps.prepare(data, target, ignore)
    if method == "auto":  # on a large file the small networks would take longest, and not win
        stride = 1 + listings.rows // _ROWS_TO_COMPARE
        listings = replace(listings, trial=replace(listings.trial, stride=stride))
    trainer = Trainer(listings, settings)
    obstacles = {one: why for one in _SHOWN_BESIDE[method] if (why := trainer.obstacle(one))}
    compared = [one for one in _SHOWN_BESIDE[method] if one not in obstacles]
    compared += [] if method == "auto" else [method]

    async def try_out(one: Method) -> tuple[Trained, Errors]:
        trained = await trainer.trial(one)
        return trained, await steps.assess(listings.trial, trained.valuation)

    progress(None, "comparing methods")
    tried = dict(zip(compared, await gather(map(try_out, compared)), strict=True))
    table = {
        one: MethodScores(**vars(errors), iterations=t.iterations, stopped=t.stop)
        for one, (t, errors) in tried.items()
    }
    kept = min(table, key=lambda one: table[one].mape) if method == "auto" else method
    progress(0.65, f"training {kept} on every row")
    trained, errors = tried[kept]
    final = listings.final if kept == "ensemble" else listings.trial
    studying = steps.study(listings, trained.valuation, final, settings.seed)
    work: list[Any] = [trainer.final(kept, trained), trainer.on_newest(kept, trained), studying]
    valuation, newest, study = await gather(work)

    has_gain = "ga-bp" in table and table["bp"].mse
    result = TrainingResult(
        kept,
        listings.rows,
        listings.held_out,
        table,
        obstacles,
        study.catalogue.influence,
        listings.derived,
        trained.settings,
        ga_bp_gain=100 * (1 - table["ga-bp"].mse / table["bp"].mse) if has_gain else None,
        blend={"masked " * one.is_masked + one.kind: one.weight for one in valuation.members},
        placeholder_prices=listings.placeholders,
        newest=newest,
    )
    payload = CarModel(
        valuation,
        study.interval,
        listings.roles,
        listings.identity,
        study.seen,
        errors.mape,
        study.catalogue,
        listings.makes,
    )
    metrics = {"method": kept, "mape": errors.mape} | vars(errors)
    columns = [name for name, _ in listings.roles]
    return Outcome(
        result,
        model=NewModel("cars", payload, metrics, study.contest, promote, target, columns),
        report=reports.training(result, {one: pair[0] for one, pair in tried.items()}, study),
        reading=[listings.reading],
    )


async def predict(
    data: Table, id_column: str | None, version: int | None, explain: bool
) -> Outcome:
    found = await predict_table("cars", data, id_column, version)
    summary = await stock.summarise_prices(found.model, found.inputs, found.parts)
    report = reports.prices(summary, found.model.target)
    outcome = found.outcome("car_prices", summary.result, report, built_in=True)
    if not explain:
        return outcome
    model = restored(CarModel, found.model.payload)
    if not model.catalogue:
        raise DataError(
            f"Model {found.model.version} kept no listings to compare with. For --explain, "
            "run cars.train again with --promote."
        )
    if summary.result.cars > MAX_EXPLAINED:
        raise DataError(f"--explain takes up to {MAX_EXPLAINED:,} cars. Select some with --where.")
    progress(None, "explaining")
    chunks = await gather(
        stock.explain(
            model, model.catalogue, given, priced, at, min(at + _EXPLAINED_PER_CHUNK, given.rows)
        )
        for given, priced in zip(found.inputs, found.parts, strict=True)
        for at in range(0, given.rows, _EXPLAINED_PER_CHUNK)
    )
    entries = await stock.join_entries([one.entries for one in chunks[:_CHUNKS_IN_LOOKUP]])
    shown = _EXPLAINED_PER_CHUNK * _CHUNKS_IN_LOOKUP if len(chunks) > _CHUNKS_IN_LOOKUP else None
    tables = {
        "car_comparables": Rows([one.comparables for one in chunks], built_in=True),
        "car_reasons": Rows([one.reasons for one in chunks], built_in=True),
    }
    return replace(
        outcome,
        result=replace(summary.result, typical_price=chunks[0].typical_price),
        tables={**outcome.tables, **tables},
        report=reports.explained(report, chunks[0], entries, shown),
    )


@dataclass(frozen=True)
class Trainer:
    listings: Listings
    settings: TrainingSettings
    prefix: str = ""  # of its curves' names

    @property
    def _sizes(self) -> list[int]:
        return [self.listings.inputs, *self.settings.hidden, 1]

    @property
    def _weights(self) -> int:
        return Network(tuple(self._sizes)).size

    def obstacle(self, method: Method) -> str | None:
        if method != "ensemble" and not self.listings.inputs:
            return "it needs a column of numbers or of a few categories"
        is_marquardt = method in ("bp", "ga-bp") and self.settings.rate is None
        if is_marquardt and self._weights > MAX_MARQUARDT_WEIGHTS:
            return (
                f"Levenberg-Marquardt takes up to {MAX_MARQUARDT_WEIGHTS:,} weights, "
                f"not {self._weights:,}; use smaller --hidden layers or --trainer gradient"
            )
        return None

    async def trial(self, method: Method) -> Trained:
        """Trains without the held-out rows."""
        if reason := self.obstacle(method):
            raise DataError(f"{method} cannot train: {reason}.")
        dataset = self.listings.trial
        if method == "linear":
            return Trained(self._classic("linear", await steps.fit_linear(dataset)))
        if method == "bp":
            return await self._propagate(dataset, self.settings.seed, method)
        if method == "ga-bp":
            fittest, curve = await self._evolve_weights()
            return replace(await self._propagate(dataset, fittest, method), evolution=curve)
        settings, curve = await self._evolve_settings()
        valuation = await steps.learn_blend(dataset, await self._ensemble(dataset, settings))
        return Trained(valuation, evolution=curve, settings=settings)

    async def final(self, method: Method, trained: Trained) -> Valuation:
        """Trains the kept method again, on every row."""
        if method == "ensemble" and not self.listings.is_refitted:
            return trained.valuation
        if method == "ensemble":
            dataset = replace(self.listings.final, part="all")
            return await self._ensemble(dataset, trained.settings, trained.valuation)
        dataset = replace(self.listings.trial, part="all", stride=1)
        if method == "linear":
            return self._classic("linear", await steps.fit_linear(dataset))
        start = trained.valuation.members[0].arrays
        return (await self._propagate(dataset, start, f"final {method}")).valuation

    async def on_newest(self, method: Method, trained: Trained) -> NewestScores | None:
        """Trains the kept method again, on the older listings, and tries it on the newest."""
        if not (timeline := self.listings.timeline):
            return None
        dataset = replace(timeline.dataset, stride=self.listings.trial.stride)
        if method == "ensemble":
            members = sorted(trained.valuation.members, key=lambda one: -one.weight)
            like = replace(trained.valuation, members=members[:_MEMBERS_FOR_NEWEST])
            valuation = await self._ensemble(dataset, trained.settings, like)
        else:
            older = replace(self.listings, trial=dataset, inputs=timeline.inputs)
            trainer = Trainer(older, self.settings, "older ")
            if trainer.obstacle(method):
                return None
            valuation = (await trainer.trial(method)).valuation
        errors = vars(await steps.assess(dataset, valuation))
        return NewestScores(
            **errors, column=timeline.column, since=timeline.since, rows=timeline.rows
        )

    def _classic(self, kind: RegressorKind, arrays: Artifact) -> Valuation:
        listings = self.listings
        return Valuation(listings.trial.encoder, listings.trial.scales, [Regressor(kind, arrays)])

    async def _propagate(self, dataset: Dataset, start: Artifact | int, series: str) -> Trained:
        given, curve = self.settings, list[tuple[float, float]]()
        work = (
            self.listings.rows
            / dataset.stride
            * self._weights
            * (self._weights + 50 if given.rate is None else 50)
        )
        while True:
            until = min(len(curve) + int(_WORK_PER_CHUNK / work) + 1, given.iterations)
            fitting = await steps.propagate(
                dataset,
                self._sizes,
                start,
                bool(curve),
                until,
                given.goal,
                given.rate,
                self.prefix + series,
            )
            start, curve = fitting.state, curve + fitting.curve
            if fitting.stop or until == given.iterations:
                stop = fitting.stop or "last iteration"
                return Trained(self._classic("network", start), fitting.iterations, stop, curve)

    async def _evolve_weights(self) -> tuple[Artifact, list[float]]:
        given, curve = self.settings, list[float]()
        genomes = max(4, given.population // given.islands)
        rows = self.listings.rows / self.listings.trial.stride
        affordable = int(_WORK_PER_CHUNK / (genomes * rows * self._weights)) + 1
        populations: list[Artifact | None] = [None] * given.islands
        while True:
            before = curve[-1] if curve else float("inf")
            span = min(_GENERATIONS_BETWEEN_MIGRATIONS, affordable, given.generations - len(curve))
            islands = await gather(
                steps.evolve_island(
                    self.listings.trial,
                    self._sizes,
                    genomes,
                    own,
                    populations[at - 1],  # migrants go round a ring
                    span,
                    given.goal,
                    [given.seed, at, len(curve)],
                )
                for at, own in enumerate(populations)
            )
            populations = [island.genomes for island in islands]
            curve += map(min, zip(*(island.curve for island in islands), strict=False))
            has_stalled = curve[-1] > before * (1 - 1e-4 * span)
            if curve[-1] <= given.goal or has_stalled or len(curve) >= given.generations:
                return min(islands, key=lambda island: island.curve[-1]).genomes, curve

    async def _ensemble(
        self, dataset: Dataset, settings: dict[str, float], like: Valuation | None = None
    ) -> Valuation:
        """Fits the members of `like`, with their weights; or else every member."""
        plan = [
            one for one in MEMBERS if one.kind != "kernel" or self.listings.rows <= _KERNEL_ROWS
        ]
        if like:
            plan = [Member(one.kind, one.weight, one.is_masked, one.needs) for one in like.members]
        members = await gather(
            steps.fit_member(dataset, member, settings, self.settings.seed + at)
            for at, member in enumerate(plan)
        )
        return Valuation(dataset.encoder, dataset.scales, members, 0, CAUTION)

    async def _evolve_settings(self) -> tuple[dict[str, float], list[float]]:
        """Judged on the validation rows, so that the held-out rows stay unseen."""
        candidates = [{name: bounds[0] for name, bounds in SETTINGS.items()}]
        if not self.settings.budget:
            return candidates[0], []
        dataset = replace(self.listings.trial, part="search")

        async def attempt(settings: dict[str, float]) -> tuple[dict[str, float], float]:
            valuation = await self._ensemble(dataset, settings)
            return settings, (await steps.assess(dataset, valuation)).mape

        tried, curve = [], []
        while True:
            tried += await gather(map(attempt, candidates))
            tried.sort(key=lambda pair: pair[1])
            curve.append(tried[0][1])
            count = min(_TRIALS_PER_GENERATION, self.settings.budget + 1 - len(tried))
            if not count:
                return tried[0][0], curve
            parents = tried[: 2 * _TRIALS_PER_GENERATION]
            candidates = await steps.breed_settings(
                parents, count, [self.settings.seed, len(tried)]
            )
