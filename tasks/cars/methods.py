"""The sub-flows that train each method. They run side by side."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

from nightmill.storage.errors import DataError
from nightmill.storage.references import Artifact
from nightmill.tasks.cars import steps
from nightmill.tasks.cars.records import (
    SETTINGS,
    Dataset,
    Listings,
    Member,
    MemberKind,
    Method,
    Valuation,
)
from nightmill.tasks.flow import gather

MAX_MARQUARDT_WEIGHTS = 5000
_WORK_PER_CHUNK = 2e11  # multiplications
_GENERATIONS_BETWEEN_MIGRATIONS = 25
_KERNEL_ROWS = 15_000  # its time is cubic, and its matrix then takes 0.9 GB
_TRIALS_PER_GENERATION = 6


@dataclass(frozen=True)
class Options:
    hidden: list[int]
    iterations: int
    goal: float
    rate: float | None  # of gradient descent; None for Levenberg-Marquardt
    population: int
    generations: int
    islands: int
    budget: int
    seed: int


@dataclass
class Trained:
    valuation: Valuation
    iterations: int | None = None
    stop: str | None = None
    curve: list[tuple[float, float]] = field(default_factory=list)
    evolution: list[float] = field(default_factory=list)  # the lowest error by generation
    settings: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Trainer:
    listings: Listings
    options: Options

    @property
    def _sizes(self) -> list[int]:
        return [self.listings.inputs, *self.options.hidden, 1]

    @property
    def _weights(self) -> int:
        return sum((inputs + 1) * units for inputs, units in pairwise(self._sizes))

    def obstacle(self, method: Method) -> str | None:
        if method != "ensemble" and not self.listings.inputs:
            return "it needs a column of numbers or of a few categories"
        is_marquardt = method in ("bp", "ga-bp") and self.options.rate is None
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
            return await self._propagate(dataset, self.options.seed, method)
        if method == "ga-bp":
            fittest, curve = await self._evolve_weights()
            return replace(await self._propagate(dataset, fittest, method), evolution=curve)
        settings, curve = await self._evolve_settings()
        valuation = await self._ensemble(dataset, settings)
        return Trained(valuation, evolution=curve, settings=settings)

    async def final(self, method: Method, trained: Trained) -> Valuation:
        """Trains the kept method again, on every row."""
        if method == "ensemble":
            dataset = replace(self.listings.final, part="all")
            return await self._ensemble(dataset, trained.settings)
        dataset = replace(self.listings.trial, part="all", stride=1)
        if method == "linear":
            return self._classic("linear", await steps.fit_linear(dataset))
        start = trained.valuation.members[0].arrays
        return (await self._propagate(dataset, start, f"final {method}")).valuation

    def _classic(self, kind: MemberKind, arrays: Artifact) -> Valuation:
        listings = self.listings
        return Valuation(listings.trial.encoder, listings.trial.scales, [Member(kind, arrays)])

    async def _propagate(self, dataset: Dataset, start: Artifact | int, series: str) -> Trained:
        options, curve = self.options, list[tuple[float, float]]()
        work = (
            self.listings.rows
            / dataset.stride
            * self._weights
            * (self._weights + 50 if options.rate is None else 50)
        )
        while True:
            until = min(len(curve) + int(_WORK_PER_CHUNK / work) + 1, options.iterations)
            fitting = await steps.propagate(
                dataset, self._sizes, start, bool(curve), until, options.goal, options.rate, series
            )
            start, curve = fitting.state, curve + fitting.curve
            if fitting.stop or until == options.iterations:
                stop = fitting.stop or "last iteration"
                return Trained(self._classic("network", start), fitting.iterations, stop, curve)

    async def _evolve_weights(self) -> tuple[Artifact, list[float]]:
        options, curve = self.options, list[float]()
        genomes = max(4, options.population // options.islands)
        rows = self.listings.rows / self.listings.trial.stride
        affordable = int(_WORK_PER_CHUNK / (genomes * rows * self._weights)) + 1
        populations: list[Artifact | None] = [None] * options.islands
        while True:
            before = curve[-1] if curve else float("inf")
            span = min(
                _GENERATIONS_BETWEEN_MIGRATIONS, affordable, options.generations - len(curve)
            )
            islands = await gather(
                steps.evolve_island(
                    self.listings.trial,
                    self._sizes,
                    genomes,
                    own,
                    populations[at - 1],  # migrants go round a ring
                    span,
                    options.goal,
                    [options.seed, at, len(curve)],
                )
                for at, own in enumerate(populations)
            )
            populations = [island.genomes for island in islands]
            curve += map(min, zip(*(island.curve for island in islands), strict=False))
            has_stalled = curve[-1] > before * (1 - 1e-4 * span)
            if curve[-1] <= options.goal or has_stalled or len(curve) >= options.generations:
                return min(islands, key=lambda island: island.curve[-1]).genomes, curve

    async def _ensemble(self, dataset: Dataset, settings: dict[str, float]) -> Valuation:
        plan: list[tuple[MemberKind, float]] = [
            ("trees", 1),
            ("embedding", 0.5),
            ("embedding", 0.5),
        ]
        if self.listings.rows <= _KERNEL_ROWS:
            plan.insert(0, ("kernel", 2))  # the slowest goes first
        fitted = await gather(
            steps.fit_member(dataset, kind, settings, self.options.seed + at)
            for at, (kind, _) in enumerate(plan)
        )
        members = [
            Member(kind, one, weight) for (kind, weight), one in zip(plan, fitted, strict=True)
        ]
        return Valuation(dataset.encoder, dataset.scales, members)

    async def _evolve_settings(self) -> tuple[dict[str, float], list[float]]:
        """Judged on the validation rows, so that the held-out rows stay unseen."""
        candidates = [{name: bounds[0] for name, bounds in SETTINGS.items()}]
        if not self.options.budget:
            return candidates[0], []
        dataset = replace(self.listings.trial, part="search")

        async def attempt(settings: dict[str, float]) -> tuple[dict[str, float], float]:
            valuation = await self._ensemble(dataset, settings)
            return settings, (await steps.judge(dataset, valuation)).scores["mape"]

        tried, curve = [], []
        while True:
            tried += await gather(map(attempt, candidates))
            tried.sort(key=lambda pair: pair[1])
            curve.append(tried[0][1])
            count = min(_TRIALS_PER_GENERATION, self.options.budget + 1 - len(tried))
            if not count:
                return tried[0][0], curve
            parents = tried[: 2 * _TRIALS_PER_GENERATION]
            candidates = await steps.breed_settings(parents, count, [self.options.seed, len(tried)])
