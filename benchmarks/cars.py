"""The genetic algorithm, Levenberg-Marquardt, and valuation of the real listings."""

import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize

from benchmarks.harness import Row, best_time, real_file, scratch_mill, speed, wall_time
from nightmill.tasks.cars.maths import backprop, evolution, fitness
from nightmill.tasks.learning.network import Floats, Network

GENOMES = 100
FILES = {  # the price, columns to ignore, the wanted error, and the make
    "bmw.csv": ("price", [], 6.1, "model"),
    "xiamen.csv": ("售价", [], 9.0, "品牌"),
    "guazi.csv": ("售价", [], 8.55, "品牌"),
    "cardekho.csv": ("Price", [], 10.9, "Name"),
    "che168.xlsx": ("报价(万)", ["比新车便宜(万)"], 6.25, "厂商"),
}


def _problem(rows: int, inputs: int) -> tuple[Floats, Floats]:
    """Generated: a smooth function of the inputs, with noise."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (inputs, rows)).astype(np.float32)
    return x, (
        0.6 * np.tanh(x[0] - x[1] * x[2] + x[3:].mean(0)) + rng.normal(0, 0.05, rows)
    ).astype(np.float32)


def _ours(network: Network, x: Floats, y: Floats, generations: int) -> float:
    rng, cost = np.random.default_rng(0), fitness.mean_squared_error(network, x, y)
    return evolution.evolve(network.initial(GENOMES, rng), cost, generations, rng)[1][-1]


def _deap(network: Network, x: Floats, y: Floats, generations: int) -> float:
    """Array genomes, vectorised operators, and a float32 fitness with reused buffers."""
    from deap import algorithms, base, creator, tools

    if not hasattr(creator, "Genome"):
        creator.create("Least", base.Fitness, weights=(-1.0,))
        creator.create("Genome", np.ndarray, fitness=creator.Least)
    rng, buffers = (
        np.random.default_rng(0),
        [np.empty((n, len(y)), np.float32) for n in network.sizes[1:]],
    )
    random.seed(0)

    def evaluate(genome: Floats) -> tuple[float]:
        values = x
        for (matrix, thresholds), out in zip(
            network.layers(np.asarray(genome)[None]), buffers, strict=True
        ):
            values = np.matmul(matrix[0], values, out=out)
            values += thresholds[0]
            if out is not buffers[-1]:
                np.tanh(values, out=values)
        values -= y
        return (float(values[0] @ values[0]) / len(y),)

    def mate(a: Floats, b: Floats) -> tuple[Floats, Floats]:
        move = (rng.random(len(a), np.float32) * 1.5 - 0.25) * (np.asarray(b) - np.asarray(a))
        a[:], b[:] = np.asarray(a) + move, np.asarray(b) - move
        return a, b

    def mutate(genome: Floats) -> tuple[Floats]:
        genes = rng.integers(len(genome), size=len(genome) // 20)
        np.asarray(genome)[genes] += rng.normal(0, 0.2, len(genes))
        return (genome,)

    def clone(genome: Floats) -> Floats:
        twin = np.array(genome).view(creator.Genome)
        twin.fitness = creator.Least()
        return twin

    toolbox, best = base.Toolbox(), tools.HallOfFame(1, similar=np.array_equal)
    for operator in (evaluate, mate, mutate, clone):
        toolbox.register(operator.__name__, operator)
    toolbox.register("select", tools.selTournament, tournsize=3)
    population = list(map(clone, network.initial(GENOMES, rng)))
    algorithms.eaSimple(population, toolbox, 0.8, 1.0, generations, halloffame=best, verbose=False)
    return best[0].fitness.values[0]


def _pygad(network: Network, x: Floats, y: Floats, generations: int) -> float:
    import pygad
    import torch
    from pygad import torchga

    layers = []
    for inputs, units in zip(network.sizes, network.sizes[1:], strict=False):
        layers += [torch.nn.Linear(inputs, units), torch.nn.Tanh()]
    model, data, wanted = (
        torch.nn.Sequential(*layers[:-1]),
        torch.tensor(x.T.copy()),
        torch.tensor(y),
    )

    def fitness_of(_: object, genome: Floats, __: int) -> float:
        return -float(((torchga.predict(model, genome, data)[:, 0] - wanted) ** 2).mean())

    search = pygad.GA(
        num_generations=generations,
        num_parents_mating=GENOMES // 2,
        initial_population=torchga.TorchGA(model, GENOMES).population_weights,
        fitness_func=fitness_of,
        parent_selection_type="tournament",
        keep_elitism=2,
        mutation_percent_genes=5,
        random_seed=0,
        suppress_warnings=True,
    )
    search.run()
    return -max(search.last_generation_fitness)


def _timed(work: Callable[[], float]) -> tuple[float, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def _genetic() -> Iterator[Row]:
    # The large case runs a tenth of the generations on every side, to keep the benchmark short.
    for rows, sizes, generations, over_pygad in [
        (3901, (10, 3, 10, 1), 100, 20),
        (50_000, (20, 32, 16, 1), 10, 8),
    ]:
        case = Network(sizes), *_problem(rows, sizes[0])
        _ours(*case, 1), _deap(*case, 1), _pygad(*_small(case), 1)  # imports and compiled code
        error, took = _timed(lambda c=case, g=generations: _ours(*c, g))
        assert error < case[2].var()
        net = "-".join(map(str, sizes))
        title = f"GA, {rows:,} rows, net {net}, {generations} generations (MSE {error:.3f})"
        for name, peer, target in [("pygad.torchga", _pygad, over_pygad), ("DEAP", _deap, 2)]:
            theirs, peer_took = _timed(lambda p=peer, c=case, g=generations: p(*c, g))
            yield speed(title, took, f"{name} (MSE {theirs:.3f})", peer_took, target)


def _small(case: tuple[Network, Floats, Floats]) -> tuple[Network, Floats, Floats]:
    return case[0], case[1][:, :50], case[2][:50]


def _marquardt() -> Row:
    network, (x, y) = Network((10, 3, 10, 1)), (part.astype(float) for part in _problem(3901, 10))
    start = network.initial(1, np.random.default_rng(0)).astype(float)

    def jacobian(w: Floats) -> Floats:
        values = network.activations(w[None], x[None])
        deltas = network.deltas(w[None], values, np.ones_like(values[-1]))
        blocks = [
            ((d[:, None] * b).reshape(-1, len(y)), d)
            for (d,), (b,) in zip(deltas, values, strict=False)
        ]
        return np.vstack([part for block in blocks for part in block]).T

    def ours() -> None:
        state = backprop.Training(start, start)
        error = backprop.error(network, start, (x, y))
        for _ in range(30):
            error = backprop.marquardt_step(network, state, (x, y), error)
        assert error < 0.01

    def theirs(method: str) -> float:
        found, took = _timed(
            lambda: optimize.least_squares(
                lambda w: network.predict(w[None], x)[0, 0] - y,
                start[0],
                jacobian,
                method=method,
                max_nfev=30,
            )
        )
        return took / found.njev

    peer = min(theirs("lm"), theirs("trf"))
    return speed(
        "A Levenberg-Marquardt iteration",
        best_time(ours) / 30 * 1000,
        "scipy",
        peer * 1000,
        5,
        "ms",
    )


def _against_restarts() -> Row:
    """The GA's genome against the best of as many random ones, each then trained by BP."""
    network, (x, y), errors = Network((10, 3, 10, 1)), _problem(3901, 10), []
    train, validation, test = (
        (x[:, s].astype(float), y[s].astype(float)) for s in np.split(np.arange(3901), [2600, 3100])
    )
    cost = fitness.mean_squared_error(network, *train)

    def trained(start: Floats) -> backprop.Training:
        state = backprop.Training(start.astype(float), start.astype(float))
        backprop.train(network, state, train, validation, 1000, 1e-5)
        return state

    for rng in map(np.random.default_rng, range(10)):
        evolved, budget = _timed(
            lambda r=rng: trained(
                evolution.evolve(network.initial(GENOMES, r), cost, 100, r)[0][:1]
            )
        )
        restarts, until = [], time.process_time() + budget
        while time.process_time() < until:
            restarts.append(trained(network.initial(1, rng)))
        best = min(restarts, key=lambda state: backprop.error(network, state.best, validation))
        errors.append([backprop.error(network, state.best, test) for state in (evolved, best)])
    ours, theirs = np.mean(errors, axis=0)
    return Row(
        "GA-BP test MSE, generated data, ten seeds",
        f"{ours:.5f}",
        f"BP restarts in the same CPU time {theirs:.5f}",
    )


def _split(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    (target, ignore, *_), path = FILES[name], real_file(f"cars/{name}")
    frame = (
        pd.read_csv(path, dtype=str)
        if path.suffix == ".csv"
        else pd.read_excel(path, dtype=str, engine="calamine")
    )
    if name == "guazi.csv":
        frame = frame.drop_duplicates(["名称", "表显里程", "上牌时间"])
    frame, is_test = frame.drop(columns=ignore), np.arange(len(frame)) % 5 == 4
    has_price = pd.to_numeric(frame[target], errors="coerce") > 0
    return frame[~is_test & has_price], frame[is_test & has_price]


def _coverage(measure: str, shares: list[float], least: int = 85, most: int = 95) -> Row:
    ends = dict.fromkeys(f"{100 * share:.1f}" for share in (min(shares), max(shares)))
    met = least <= 100 * min(shares) and 100 * max(shares) <= most
    return Row(measure, f"{' to '.join(ends)}%", "", f"{least} to {most}%", met)


def _valuation(name: str) -> Iterator[Row]:
    (target, _, wanted, make), (train, test) = FILES[name], _split(name)
    actual = test[target].astype(float).to_numpy()
    with scratch_mill() as mill:

        def learn(cars: pd.DataFrame, *options: str) -> list[str]:
            cars.to_csv(mill.folder / "train.csv", index=False)
            given = "--data", "train.csv", "--target", target, "--promote"
            job = mill.json("run", "cars.train", *given, *options)
            return list(mill.client().job(job["id"]).result["influence"])

        def value(cars: pd.DataFrame) -> pd.DataFrame:
            cars.drop(columns=target).to_csv(mill.folder / "test.csv", index=False)
            job = mill.json("run", "cars.predict", "--data", "test.csv")
            found = mill.client().job(job["id"]).table("car_prices")
            asked = cars[target].astype(float).to_numpy()
            return found.assign(holds=(found["low"] <= asked) & (asked <= found["high"]))

        def peer(*options: str) -> tuple[float, float]:
            script = [sys.executable, "-P", Path(__file__).with_name("cars_peer.py"), target]
            run = partial(subprocess.run, [*script, *options], cwd=mill.folder, check=True)
            took = wall_time(run, 1)
            return error(pd.read_sql("prices", f"sqlite:///{mill.folder}/peer.db")), took

        def error(found: pd.DataFrame) -> float:
            return float(100 * np.mean(abs(found["price"] / actual - 1)))

        started = time.perf_counter()
        inputs, found = learn(train), value(test)
        took = time.perf_counter() - started
        (untuned, quick), (tuned, slow) = peer("untuned"), peer()
        yield Row(
            f"{name}: mean error on the test rows",
            f"{error(found):.2f}% in {took:.0f} s",
            f"LightGBM: untuned {untuned:.2f}% in {quick:.0f} s, tuned {tuned:.2f}%",
            f"{wanted}%",
            error(found) <= min(wanted, untuned),
        )
        yield speed(f"{name}: file to database", took, "tuned LightGBM script", slow, 2)
        holds = found["holds"].to_numpy()
        yield _coverage(f"{name}: interval coverage", [holds.mean()], 87, 93)
        tenths = np.array_split(holds[np.argsort(actual)], 10)
        yield _coverage(f"{name}: cheapest and dearest tenths", [t.mean() for t in tenths[::9]])
        blanked = value(pd.concat([test.assign(**{one: None}) for one in inputs]))["holds"]
        shares = blanked.to_numpy().reshape(len(inputs), -1).mean(axis=1)
        yield _coverage(f"{name}: any one input blanked", list(shares))
        if name == "guazi.csv":
            learn(train, "--method", "ga-bp")
            r = np.corrcoef(value(test)["price"], actual)[0, 1]
            yield Row(f"{name}: R of GA-BP on the test rows", f"{r:.3f}", "", "0.915", r >= 0.915)
        both = pd.concat([train, test])
        makes = both[make].str.split().str[0] if make == "Name" else both[make]
        is_unseen = makes.isin(makes.value_counts().index[2::5]).to_numpy()
        learn(train[~is_unseen[: len(train)]])
        yield _coverage(f"{name}: unseen makes", [value(both[is_unseen])["holds"].mean()])


def measure() -> Iterator[Row]:
    yield from _genetic()
    yield _marquardt()
    yield _against_restarts()
    for name in FILES:
        yield from _valuation(name)
