"""Joins models that started from one state and then each learnt different shards."""

from collections.abc import Iterable

import numpy as np

from nightmill.tasks.ctr.maths import rates
from nightmill.tasks.ctr.maths.arrays import Array, Arrays
from nightmill.tasks.ctr.records import Trial

# It would be 2 if a value learnt alone, but a row's other values pull the same way. Of 2, 6 and
# 20, this came closest to training in turn on the validation rows of four real logs.
_PULL = 20


def branched(trial: Trial, start: Arrays) -> Arrays:
    """What a branch starts from."""
    return rates.uncounted(start) if trial.model == "gbdt-rates" else start


def merged(trial: Trial, start: Arrays, ends: Iterable[Arrays]) -> list[Arrays]:
    """The ways to join the branches, of which validation picks one. Counts simply add up.

    A common value has settled in every branch, so its moves are averaged. A rare one has gone
    only part of the way in each, so its moves add up. The second way averages them all.
    """
    if trial.model == "gbdt-rates":
        return [rates.summed(start, ends)]
    tables = [name for name in start if f"{name}_squares" in start]
    moves = {
        name: np.zeros_like(start[name]) for name in start if name.startswith(("table", "bias"))
    }
    ways = {name: np.zeros(len(start[name]), np.float32) for name in tables}

    def way_gone(name: str, squares: Array) -> Array:
        """From 0 to 1. Adagrad's steps, times the curvature, sum to the rise of that root."""
        rise = np.sqrt(1 + squares) - np.sqrt(1 + start[f"{name}_squares"])
        return np.asarray(-np.expm1(-_PULL * trial.settings["rate"] * rise))

    count = 0
    for end in ends:
        count += 1
        for name in moves:
            moves[name] += end[name] - start[name]
        for name in tables:
            ways[name] += way_gone(name, end[f"{name}_squares"])
    moves["bias"][0] /= count
    shared = start | {name: start[name] + moves[name] for name in moves.keys() - tables}
    weighed, averaged = dict(shared), dict(shared)
    for name in tables:
        in_turn = way_gone(name, shared[f"{name}_squares"])
        share = np.where(ways[name] > 0, in_turn / ways[name].clip(1e-30), 1 / count)
        weighed[name] = start[name] + (moves[name].T * share).T
        averaged[name] = start[name] + moves[name] / count
    return [weighed, averaged]
