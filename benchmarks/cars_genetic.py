"""The genetic algorithm beside DEAP, and beside restarting back-propagation."""

import random
import time
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.harness import (
    Row,
    cpu,
    in_turn,
    speed,
)
from nightmill.tasks.cars.maths import backprop, evolution, fitness
from nightmill.tasks.learning.network import Floats, Network

GENOMES = 100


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


def _timed(work: Callable[[], float]) -> tuple[float, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def _against_deap(rows: int, sizes: tuple[int, ...], generations: int) -> Row:
    case, errors = (Network(sizes), *_problem(rows, sizes[0])), {}
    _ours(*case, 1), _deap(*case, 1)  # imports and compiled code
    ours, theirs = in_turn(
        cpu(lambda: errors.update(ours=_ours(*case, generations))),
        cpu(lambda: errors.update(theirs=_deap(*case, generations))),
    )
    assert errors["ours"] < case[2].var()
    net = "-".join(map(str, sizes))
    title = f"GA, {rows:,} rows, net {net}, {generations} generations (MSE {errors['ours']:.3f})"
    return speed(title, ours, f"DEAP (MSE {errors['theirs']:.3f})", theirs, 2)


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


def measure() -> Iterator[Row]:
    yield _against_deap(3901, (10, 3, 10, 1), 100)
    yield _against_deap(50_000, (20, 32, 16, 1), 10)
    yield _against_restarts()
