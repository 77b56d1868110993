"""Trains one network by Levenberg-Marquardt or gradient descent, with an early stop."""

from dataclasses import dataclass, field

import numpy as np
from scipy import linalg

from nightmill.tasks.learning.network import Floats, Network

_TILE_CELLS = 2**19  # of the Jacobian at a time
_MAX_DAMPING = 1e10
Rows = tuple[Floats, Floats]  # (input, row) and (row,)


@dataclass
class Training:
    weights: Floats  # (1, weight)
    best: Floats  # the weights with the least validation error so far
    damping: float = 1.0
    errors: list[tuple[float, float]] = field(default_factory=list)  # training, validation
    stop: str = ""


def error(network: Network, weights: Floats, rows: Rows) -> float:
    return float(np.mean((network.predict(weights, rows[0])[0, 0] - rows[1]) ** 2))


def normal_equations(network: Network, weights: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """J Jᵀ and J e, where J is the Jacobian (weight, row) of the outputs and e their errors."""
    curvature, slope = np.zeros((network.size, network.size)), np.zeros(network.size)
    step = max(256, _TILE_CELLS // network.size)
    for start in range(0, len(rows[1]), step):
        values = network.activations(weights, rows[0][None, :, start : start + step])
        count = values[-1].shape[2]
        jacobian, at = np.empty((network.size, count)), 0
        deltas = network.deltas(weights, values, np.ones_like(values[-1]))
        for (delta,), (below,) in zip(deltas, values, strict=False):
            middle = at + len(delta) * len(below)
            np.multiply(
                delta[:, None], below, out=jacobian[at:middle].reshape(len(delta), -1, count)
            )
            at = middle + len(delta)
            jacobian[middle:at] = delta
        curvature += jacobian @ jacobian.T
        slope += jacobian @ (values[-1][0, 0] - rows[1][start : start + step])
    return curvature, slope


def marquardt_step(network: Network, state: Training, rows: Rows, current: float) -> float | None:
    """Raises the damping until a step lowers the error. Gives that error, or None if none does."""
    curvature, slope = normal_equations(network, state.weights, rows)
    while state.damping < _MAX_DAMPING:
        try:
            factor = linalg.cho_factor(
                curvature + state.damping * np.eye(len(slope)), check_finite=False
            )
        except linalg.LinAlgError:
            state.damping *= 10
            continue
        trial = state.weights - linalg.cho_solve(factor, slope, check_finite=False)
        if (lower := error(network, trial, rows)) < current:
            state.weights, state.damping = trial, max(state.damping / 10, 1e-12)
            return lower
        state.damping *= 10
    return None


def _descent_step(network: Network, state: Training, rows: Rows, rate: float) -> float | None:
    gradient, _ = network.gradient(state.weights, *rows, sample_weight=1 / len(rows[1]))
    state.weights = state.weights - rate * gradient
    found = error(network, state.weights, rows)
    return found if found < 1e12 else None


def train(
    network: Network,
    state: Training,
    rows: Rows,
    validation: Rows,
    until: int,
    goal: float,
    rate: float | None = None,
) -> None:
    """Continues to iteration `until`, or sets `state.stop`. With a `rate`, by gradient descent."""
    patience = 6 if rate is None else 100
    if not state.errors:
        state.errors.append(
            (error(network, state.weights, rows), error(network, state.weights, validation))
        )
    while not state.stop and len(state.errors) <= until:
        if rate is None:
            reached = marquardt_step(network, state, rows, state.errors[-1][0])
        else:
            reached = _descent_step(network, state, rows, rate)
        if reached is None:
            state.stop = "no step lowers the error"
            return
        state.errors.append((reached, error(network, state.weights, validation)))
        since_best = len(state.errors) - 1 - int(np.argmin([pair[1] for pair in state.errors]))
        if since_best == 0:
            state.best = state.weights
        if reached <= goal:
            state.stop = "goal reached"
        elif since_best >= patience:
            state.stop = "validation error stopped falling"
