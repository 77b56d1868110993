"""The chunks of `cars.train` and `cars.predict`."""

import importlib
from typing import Any

from nightmill.storage.reading.source import Table
from nightmill.storage.references import Artifact
from nightmill.tasks.cars.records import (
    SETTINGS,
    Dataset,
    Fitting,
    Island,
    Listings,
    MemberKind,
    Study,
    Valuation,
    Verdict,
)
from nightmill.tasks.context import artifacts, metric, read
from nightmill.tasks.flow import step

_MIGRANTS = 2


@step
def prepare(data: Table, target: str, ignore: list[str]) -> Listings:
    from nightmill.tasks.cars import preparing

    return preparing.prepare(read(data), target, ignore)


@step
def fit_linear(dataset: Dataset) -> Artifact:
    import numpy as np

    from nightmill.tasks.cars.classic import least_squares
    from nightmill.tasks.cars.preparing import Loaded

    loaded = Loaded.of(dataset)
    x, y = loaded.classic(loaded.learning)
    weights = least_squares(x, y)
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
    import numpy as np

    from nightmill.tasks.cars import evolution, fitness
    from nightmill.tasks.cars.preparing import Loaded
    from nightmill.tasks.learning.network import Network

    loaded, network, rng = Loaded.of(dataset), Network(tuple(sizes)), np.random.default_rng(seed)
    population = (
        artifacts().get_arrays(own)["best"].copy() if own else network.initial(genomes, rng)
    )
    if neighbour and neighbour != own:
        population[-_MIGRANTS:] = artifacts().get_arrays(neighbour)["best"][:_MIGRANTS]
    cost = fitness.mean_squared_error(
        network, *loaded.classic(loaded.learning & ~loaded.validation)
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
) -> Fitting:
    """`start` is a seed, or stored weights of which the first row is taken."""
    import numpy as np

    from nightmill.tasks.cars import backprop
    from nightmill.tasks.cars.preparing import Loaded
    from nightmill.tasks.learning.network import Network

    loaded, network = Loaded.of(dataset), Network(tuple(sizes))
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
    rows = loaded.classic(loaded.learning & ~loaded.validation)
    backprop.train(network, state, rows, loaded.classic(loaded.validation), until, goal, rate)
    for iteration, (training, validation) in enumerate(state.errors[done:], done):
        metric(f"{series} training error", iteration, training)
        metric(f"{series} validation error", iteration, validation)
    arrays = {k: np.array(v) for k, v in vars(state).items() if k != "stop"}
    saved = artifacts().put_arrays(arrays | {"sizes": np.array(sizes)})
    return Fitting(saved, len(state.errors) - 1, state.stop, state.errors[done:])


@step
def fit_member(
    dataset: Dataset, kind: MemberKind, settings: dict[str, float], seed: int
) -> Artifact:
    import numpy as np

    from nightmill.tasks.cars.design import Design
    from nightmill.tasks.cars.preparing import Loaded

    loaded = Loaded.of(dataset)
    design = Design.of(loaded.encoder, loaded.encoded[loaded.learning], loaded.scales["knots"])
    module = importlib.import_module(f"nightmill.tasks.cars.{kind}")
    y = np.log(loaded.price[loaded.learning])
    return artifacts().put_arrays(module.fit(design, y, settings, seed))


@step
def breed_settings(
    tried: list[tuple[dict[str, float], float]], count: int, seed: list[int]
) -> list[dict[str, float]]:
    """Children of the settings tried so far, given with their errors."""
    import numpy as np

    from nightmill.tasks.cars.evolution import breed

    rng = np.random.default_rng(seed)
    least, most = np.log([bounds[1:] for bounds in SETTINGS.values()]).T
    genes = (np.log([[one[name] for name in SETTINGS] for one, _ in tried]) - least) / (
        most - least
    )
    if len(tried) == 1:
        children = genes + rng.normal(0, 0.25, (count, len(SETTINGS)))
    else:
        children = breed(genes, np.array([error for _, error in tried]), count, rng, spread=0.25)
    values = np.exp(least + np.clip(children, 0, 1) * (most - least)).round(4)
    return [dict(zip(SETTINGS, row, strict=True)) for row in values.tolist()]


@step
def judge(dataset: Dataset, valuation: Valuation) -> Verdict:
    from nightmill.tasks.cars import judging
    from nightmill.tasks.cars.preparing import Loaded
    from nightmill.tasks.cars.scorer import Valuer

    loaded = Loaded.of(dataset)
    rows = loaded.validation if dataset.part == "search" else loaded.held_out
    prices = Valuer(valuation, artifacts()).prices(loaded.encoded[rows])
    stored = artifacts().put_arrays({"prices": prices})
    return Verdict(judging.scores(loaded.price[rows], prices), stored)


@step
def study(
    dataset: Dataset, valuation: Valuation, prices: Artifact, rival: Artifact | None, seed: int
) -> Study:
    import numpy as np

    from nightmill.tasks.cars import judging
    from nightmill.tasks.cars.preparing import Loaded
    from nightmill.tasks.cars.scorer import Valuer

    loaded, predicted = Loaded.of(dataset), artifacts().get_arrays(prices)["prices"]
    held, actual = np.flatnonzero(loaded.held_out), loaded.price[loaded.held_out]
    valuer = Valuer(valuation, artifacts())
    order = np.argsort(loaded.row_hashes[held], kind="stable")
    seen = {
        "cars": np.unique(loaded.hashes),
        "held_rows": loaded.row_hashes[held][order],
        "held_prices": predicted[order],
    }
    contest: dict[str, Any] = {}
    theirs = artifacts().get_arrays(rival)["prices"] if rival else np.full(len(held), np.nan)
    if (fair := ~np.isnan(theirs)).sum() >= min(30, len(held)):
        ours, other = (judging.percentage_error(actual[fair], p[fair]) for p in (predicted, theirs))
        contest = {"ours": ours, "theirs": other, "rows": int(fair.sum()), "won": ours <= other}
    return Study(
        judging.interval(actual, predicted),
        judging.influence(valuer.prices, loaded.encoder, loaded.encoded[held[:200]], seed),
        list(zip(actual[:1500].tolist(), predicted[:1500].round(4).tolist(), strict=True)),
        artifacts().put_arrays(seen),
        contest,
    )


@step
def summarise_prices(parts: list[Artifact]) -> dict[str, Any]:
    import numpy as np

    prices = np.concatenate([artifacts().get_arrow(part)["price"].to_numpy() for part in parts])
    counts, edges = np.histogram(np.clip(prices, None, np.quantile(prices, 0.99)), bins=30)
    first = artifacts().get_arrow(parts[0]).select(["record_id", "price", "low", "high"])[:15]
    return {
        "cars": len(prices),
        "median_price": np.median(prices),
        "total_value": prices.sum(),
        "histogram": [(edges[:-1] + edges[1:]) / 2, counts],
        "first": [list(row.values()) for row in first.to_pylist()],
    }
