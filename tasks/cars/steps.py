"""The chunks of `cars.train`."""

from dataclasses import replace

import numpy as np

from nightmill import Artifact, Table, artifacts, contest, metric, read, step
from nightmill.tasks.cars.inputs import preparing
from nightmill.tasks.cars.inputs.preparing import Examples
from nightmill.tasks.cars.maths import backprop, blending, classic, evolution, intervals, judging
from nightmill.tasks.cars.maths.columns import Columns, stacked
from nightmill.tasks.cars.maths.design import Design
from nightmill.tasks.cars.records import (
    SETTINGS,
    Backpropagation,
    Catalogue,
    Dataset,
    Errors,
    Island,
    Listings,
    Member,
    Regressor,
    Study,
    Valuation,
)
from nightmill.tasks.cars.scorer import REGRESSORS, Valuer
from nightmill.tasks.learning.features import Encoded
from nightmill.tasks.learning.network import Network

_MIGRANTS = 2
_ROWS_PER_MASKED_COPY = 3
_USUALLY_BLANK = 0.03
_BLANKED_ROWS = 5000  # for all inputs together, to see what each one's blank costs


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
    dataset: Dataset, member: Member, settings: dict[str, float], seed: int
) -> Regressor:
    examples = Examples.of(dataset)
    cars, y = examples.encoded[examples.learning], np.log(examples.price[examples.learning])
    if member.is_masked:
        again = slice(seed % _ROWS_PER_MASKED_COPY, None, _ROWS_PER_MASKED_COPY)
        masked = Columns(examples.encoder).masked(cars[again], np.random.default_rng(seed))
        cars, y = stacked([cars, masked]), np.append(y, y[again])
    design = Design.of(examples.encoder, cars, examples.scales["knots"], examples.scales["levels"])
    arrays = artifacts().put_arrays(REGRESSORS[member.kind].fit(design, y, settings, seed))
    return Regressor(arrays=arrays, **vars(member))


def _blanked(columns: Columns, cars: Encoded) -> list[Encoded]:
    """For each input, the first cars without it."""
    return columns.each_mixed(cars[: int(np.clip(_BLANKED_ROWS // len(columns), 100, 1000))])


@step
def learn_blend(dataset: Dataset, valuation: Valuation) -> Valuation:
    """Weighs the members by the held-out rows, and finds the inputs that each cannot do without."""
    examples, members = Examples.of(dataset), valuation.members
    cars, y = examples.encoded[examples.held_out], np.log(examples.price[examples.held_out])
    errors = Valuer(valuation).logs(cars) - y
    prior, is_masked = (
        np.array([m.weight for m in members]),
        np.array([m.is_masked for m in members]),
    )
    weights = blending.weights(errors, prior, is_masked)
    kept = [replace(m, weight=w) for m, w in zip(members, weights.tolist(), strict=True) if w]
    valuer = Valuer(replace(valuation, members=kept))
    # Every member has learnt what to do without an input that is often blank.
    is_usual, lost = valuer.columns.blanks(cars).mean(axis=0) > _USUALLY_BLANK, []
    for usual, one in zip(is_usual, _blanked(valuer.columns, cars), strict=True):
        complete = errors[weights > 0, : len(one)]
        blanked = complete if usual else valuer.logs(one) - y[: len(one)]
        lost.append(blending.is_lost(complete, blanked, weights[weights > 0]))
    needs = [np.array(valuer.columns.names)[one].tolist() for one in np.transpose(lost)]
    return replace(
        valuation, members=[replace(m, needs=n) for m, n in zip(kept, needs, strict=True)]
    )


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
def assess(dataset: Dataset, valuation: Valuation) -> Errors:
    examples = Examples.of(dataset)
    rows = examples.validation if dataset.part == "search" else examples.held_out
    prices = Valuer(valuation).prices(examples.encoded[rows])
    return Errors(**judging.scores(examples.price[rows], prices))


@step
def study(listings: Listings, valuation: Valuation, final: Dataset, seed: int) -> Study:
    """`final` is encoded as the stored model will encode."""
    examples, valuer = Examples.of(listings.trial), Valuer(valuation)
    held, actual = np.flatnonzero(examples.held_out), examples.price[examples.held_out]
    cars = examples.encoded[held]
    estimates = valuer.estimates(cars)
    predicted = estimates.prices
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
    influence = judging.influence(valuer.prices, valuer.columns, cars[:200], seed)
    listed = preparing.in_catalogue(listings.rows)
    arrays = Examples.of(final).encoded[listed].arrays() | {"price": examples.price[listed]}
    return Study(
        intervals.fit(actual, estimates, map(valuer.estimates, _blanked(valuer.columns, cars))),
        Catalogue(listings.cells, artifacts().put_arrays(arrays), dict(influence)),
        list(zip(actual[:1500].tolist(), predicted[:1500].round(4).tolist(), strict=True)),
        artifacts().put_arrays(seen),
        found,
    )
