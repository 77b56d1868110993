"""The genetic algorithm. A population is (genome, gene); a lower cost is fitter."""

from collections.abc import Callable

import numpy as np

from nightmill.tasks.learning.network import Floats

ELITE = 2
_CROSSOVER = 0.8
_MUTATION = 0.05


def breed(
    population: Floats, costs: Floats, count: int, rng: np.random.Generator, spread: float
) -> Floats:
    """Children by tournaments of three, blending crossover and Gaussian mutation."""
    genes = population.shape[1]
    rivals = rng.integers(len(population), size=(2 * count, 3))
    parents = population[rivals[np.arange(2 * count), costs[rivals].argmin(axis=1)]]
    mothers, fathers = parents[:count], parents[count:]
    share = rng.random((count, genes), np.float32) * 1.5 - 0.25  # a little beyond both parents
    share *= rng.random((count, 1)) < _CROSSOVER
    children: Floats = mothers + share * (fathers - mothers)
    mutations = max(count, round(_MUTATION * children.size))
    children.flat[rng.integers(children.size, size=mutations)] += rng.normal(0, spread, mutations)
    return children


def evolve(
    population: Floats,
    cost_of: Callable[[Floats], Floats],
    generations: int,
    rng: np.random.Generator,
    goal: float = 0.0,
) -> tuple[Floats, list[float]]:
    """Gives the last population, fittest first, and each generation's lowest cost."""
    costs, curve = cost_of(population), []
    for _ in range(generations):
        elite = np.argsort(costs, kind="stable")[:ELITE]
        children = breed(population, costs, len(population) - ELITE, rng, spread=0.2)
        population = np.concatenate([population[elite], children])
        costs = np.concatenate([costs[elite], cost_of(children)])
        curve.append(float(costs.min()))
        if curve[-1] <= goal:
            break
    return population[np.argsort(costs, kind="stable")], curve
