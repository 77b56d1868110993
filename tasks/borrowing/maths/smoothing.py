"""Theta and damped Holt, with every class and every candidate setting fitted at once."""

from itertools import product

import numpy as np

from nightmill.tasks.borrowing.maths.seasons import Adjusted, Array, ratio

_ALPHAS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0)
_SIMPLE = np.array([(alpha, 0.0, 0.0) for alpha in _ALPHAS])
_DAMPED = np.array(list(product(_ALPHAS, (0.01, 0.05, 0.15), (0.9, 0.98))))


def _slope(values: Array, used: Array) -> Array:
    """Of the least-squares line through the used cells."""
    months = np.arange(values.shape[1])
    centre = ratio((months * used).sum(axis=1), used.sum(axis=1), 0)
    offsets = (months - centre[:, None]) * used
    return ratio((offsets * values).sum(axis=1), (offsets**2).sum(axis=1), 0)


def _smooth(data: Adjusted, settings: Array, ahead: int) -> tuple[Array, Array]:
    """Forecasts with each class's best (alpha, beta, damping), and that alpha."""
    alpha, beta, damping = settings.T[:, :, None]
    early = data.known & (np.cumsum(data.known, axis=1) <= 6)
    start = (data.level * early).sum(axis=1) / early.sum(axis=1)
    level = np.tile(start, (len(settings), 1))  # (setting, class)
    trend, cost = np.zeros_like(level), np.zeros_like(level)
    for values, known in zip(data.level.T, data.known.T, strict=True):
        trend *= damping
        level += trend
        error = (values - level) * known
        cost += error * error
        level += alpha * error
        trend += alpha * beta * error
    best, classes = cost.argmin(axis=0), np.arange(len(start))
    reach = np.cumsum(damping[best] ** np.arange(1, ahead + 1), axis=1)
    return level[best, classes, None] + trend[best, classes, None] * reach, alpha[best]


def theta(data: Adjusted, ahead: int) -> Array:
    """Simple smoothing with half the long-run slope (Hyndman and Billah's form)."""
    flat, alpha = _smooth(data, _SIMPLE, ahead)
    lag = (1 - (1 - alpha) ** data.age[:, None]) / alpha
    drift = _slope(data.level, data.known)[:, None] / 2
    return np.asarray(np.maximum(flat + drift * (np.arange(ahead) + lag), flat / 2))


def damped_holt(data: Adjusted, ahead: int) -> Array:
    return np.maximum(_smooth(data, _DAMPED, ahead)[0], 0)


def profile_level(data: Adjusted) -> Array:
    """The last year's loans over the same months' seasonal indices."""
    months, year = data.level.shape[1], data.season.shape[1]
    recent = data.known & (np.cumsum(data.known[:, ::-1], axis=1)[:, ::-1] <= year)
    weights = recent * data.indices(0, months)
    return ratio((data.level * weights).sum(axis=1), weights.sum(axis=1), 0)[:, None]
