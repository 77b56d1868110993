"""The chunks of `cars.train` and `cars.predict`."""

import numpy as np

from nightmill import Artifact, Table, artifacts, contest, metric, read, step
from nightmill.tasks.cars.inputs import preparing
from nightmill.tasks.cars.inputs.preparing import Examples
from nightmill.tasks.cars.maths import backprop, classic, evolution, judging
from nightmill.tasks.cars.maths.design import Design
from nightmill.tasks.cars.records import (
    SETTINGS,
    Assessment,
    Backpropagation,
    Dataset,
    Errors,
    Island,
    Listings,
    RegressorKind,
    Stock,
    StockResult,
    Study,
    Valuation,
)
from nightmill.tasks.cars.scorer import Valuer, regressor
from nightmill.tasks.learning.network import Network

_MIGRANTS = 2


@step
def prepare(data: Table, target: str, ignore: list[str]) -> Listings:
    return preparing.prepare(read(data, most_rows=preparing.MAX_ROWS), target, ignore)


@step
def fit_linear(dataset: Dataset) -> Artifact:
    examples = Examples.of(dataset)
    x, y = examples.classic(examples.learning)
    weights = classic.least_squares(x, y)
    return artifacts().put_arrays({"sizes": np.array([len(x), 1]), "best": weights[None]})


@step
def evolve_island(
    dataset: Dataset,
    sizes: list[int],
    genomes: int,
    own: Artifact | None,
    neighbour: Artifact | None,
    generations: int,
    goal: float,
    seed: list[int],
) -> Island:
    from nightmill.tasks.cars.maths import fitness  # numba

    examples, network, rng = (
        Examples.of(dataset),
        Network(tuple(sizes)),
        np.random.default_rng(seed),
    )
    population = (
        artifacts().get_arrays(own)["best"].copy() if own else network.initial(genomes, rng)
    )
    if neighbour and neighbour != own:
        population[-_MIGRANTS:] = artifacts().get_arrays(neighbour)["best"][:_MIGRANTS]
    cost = fitness.mean_squared_error(
        network, *examples.classic(examples.learning & ~examples.validation)
    )
    population, curve = evolution.evolve(population, cost, generations, rng, goal)
    return Island(artifacts().put_arrays({"best": population}), curve)


@step
def propagate(
    dataset: Dataset,
    sizes: list[int],
    start: Artifact | int,
    is_resumed: bool,
    until: int,
    goal: float,
    rate: float | None,
    series: str,
) -> Backpropagation:
    """`start` is a seed, or stored weights of which the first row is taken."""
    examples, network = Examples.of(dataset), Network(tuple(sizes))
    if isinstance(start, int):
        stored = {"best": network.initial(1, np.random.default_rng(start))}
    else:
        stored = artifacts().get_arrays(start)
    best = stored["best"][:1].astype(np.float64)
    state = backprop.Training(best, best)
    if is_resumed:
        errors = list(map(tuple, stored["errors"].tolist()))
        state = backprop.Training(stored["weights"], best, stored["damping"].item(), errors)
    done = len(state.errors)
    rows = examples.classic(examples.learning & ~examples.validation)
    backprop.train(network, state, rows, examples.classic(examples.validation), until, goal, rate)
    for iteration, (training, validation) in enumerate(state.errors[done:], done):
        metric(f"{series} training error", iteration, training)
        metric(f"{series} validation error", iteration, validation)
    arrays = {k: np.array(v) for k, v in vars(state).items() if k != "stop"}
    saved = artifacts().put_arrays(arrays | {"sizes": np.array(sizes)})
    return Backpropagation(saved, len(state.errors) - 1, state.stop, state.errors[done:])


@step
def fit_member(
    dataset: Dataset, kind: RegressorKind, settings: dict[str, float], seed: int
) -> Artifact:
    examples = Examples.of(dataset)
    design = Design.of(
        examples.encoder, examples.encoded[examples.learning], examples.scales["knots"]
    )
    y = np.log(examples.price[examples.learning])
    return artifacts().put_arrays(regressor(kind).fit(design, y, settings, seed))


@step
def breed_settings(
    tried: list[tuple[dict[str, float], float]], count: int, seed: list[int]
) -> list[dict[str, float]]:
    """Children of the settings tried so far, given with their errors."""
    rng = np.random.default_rng(seed)
    least, most = np.log([bounds[1:] for bounds in SETTINGS.values()]).T
    genes = (np.log([[one[name] for name in SETTINGS] for one, _ in tried]) - least) / (
        most - least
    )
    if len(tried) == 1:
        children = genes + rng.normal(0, 0.25, (count, len(SETTINGS)))
    else:
        children = evolution.breed(
            genes, np.array([error for _, error in tried]), count, rng, spread=0.25
        )
    values = np.exp(least + np.clip(children, 0, 1) * (most - least)).round(4)
    return [dict(zip(SETTINGS, row, strict=True)) for row in values.tolist()]


@step
def assess(dataset: Dataset, valuation: Valuation) -> Assessment:
    examples = Examples.of(dataset)
    rows = examples.validation if dataset.part == "search" else examples.held_out
    prices = Valuer(valuation).prices(examples.encoded[rows])
    stored = artifacts().put_arrays({"prices": prices})
    return Assessment(Errors(**judging.scores(examples.price[rows], prices)), stored)


@step
def study(listings: Listings, valuation: Valuation, prices: Artifact, seed: int) -> Study:
    examples, predicted = Examples.of(listings.trial), artifacts().get_arrays(prices)["prices"]
    held, actual = np.flatnonzero(examples.held_out), examples.price[examples.held_out]
    valuer = Valuer(valuation)
    order = np.argsort(examples.row_hashes[held], kind="stable")
    seen = {
        "cars": np.unique(examples.hashes),
        "held_rows": examples.row_hashes[held][order],
        "held_prices": predicted[order],
    }
    found = None
    if listings.rival and listings.rival_prices:
        theirs = artifacts().get_arrays(listings.rival_prices)["prices"]
        found = contest(
            listings.rival,
            "Mean error %",
            examples.hashes[held],
            lambda rows: [
                judging.percentage_error(actual[rows], p[rows]) for p in (predicted, theirs)
            ],
            fair=~np.isnan(theirs),
        )
    return Study(
        judging.interval(actual, predicted),
        judging.influence(valuer.prices, examples.encoder, examples.encoded[held[:200]], seed),
        list(zip(actual[:1500].tolist(), predicted[:1500].round(4).tolist(), strict=True)),
        artifacts().put_arrays(seen),
        found,
    )


@step
def summarise_prices(parts: list[Artifact], version: int) -> Stock:
    prices = np.concatenate([artifacts().get_arrow(part)["price"].to_numpy() for part in parts])
    counts, edges = np.histogram(np.clip(prices, None, np.quantile(prices, 0.99)), bins=30)
    first = artifacts().get_arrow(parts[0]).select(["record_id", "price", "low", "high"])[:15]
    return Stock(
        StockResult(len(prices), float(np.median(prices)), float(prices.sum()), version),
        (((edges[:-1] + edges[1:]) / 2).tolist(), counts.tolist()),
        [tuple(row.values()) for row in first.to_pylist()],
    )
