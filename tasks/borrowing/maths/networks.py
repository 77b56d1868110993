"""The three networks: `bp` on time alone, one shared by all classes, and one a class on lags."""

from itertools import repeat

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nightmill.tasks.borrowing.maths.seasons import Adjusted, Array, ratio
from nightmill.tasks.learning.network import Network, fit

# The sizes, rates, decays and numbers of updates in this file were tuned.
BP = Network((1, 6, 1))
BP_RATE = 0.03
MAX_EPOCHS = 5000
_CHECK_EVERY = 25
_LEAST_GAIN = 2e-4  # in squared error on loans scaled to 0..1, between checks
_BATCH = 256
_CLASSES_IN_CACHE = 400
_PASSES = 6
_OWN_EPOCHS = 60


def _batches(classes: int) -> list[Array]:
    """Batches that fit the CPU's cache train twice as fast as one large one."""
    return np.array_split(np.arange(classes), -(-classes // _CLASSES_IN_CACHE))


def bp(loans: Array, ahead: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Forecasts from the scaled time index, and the epochs that each class took."""
    known, months = ~np.isnan(loans), loans.shape[1]
    start = known.argmax(axis=1)[:, None]
    time = 2 * (np.arange(months + ahead) - start) / np.maximum(months - 1 - start, 1) - 1
    low = np.nanmin(loans, axis=1, keepdims=True)
    span = np.nanmax(loans, axis=1, keepdims=True) - low
    x, y, sample_weight = (
        values[:, None].astype(np.float32)
        for values in (
            time,
            np.nan_to_num(ratio(loans - low, span, 0)) - 0.5,
            known / known.sum(axis=1, keepdims=True),
        )
    )
    weights = BP.initial(len(loans), rng)
    epochs = np.zeros(len(loans), int)
    for rows in _batches(len(loans)):
        weights[rows], epochs[rows] = _train_until_flat(
            weights[rows], x[rows, :, :months], y[rows], sample_weight[rows]
        )
    return np.maximum(low + span * (BP.predict(weights, x[:, :, months:])[:, 0] + 0.5), 0), epochs


def _train_until_flat(
    weights: Array, x: Array, y: Array, sample_weight: Array
) -> tuple[Array, Array]:
    """A class leaves the batch once its error stops falling."""
    gradient, fitted = np.zeros_like(weights), y
    active, epochs = np.arange(len(weights)), np.zeros(len(weights), int)
    final, least = weights.copy(), np.full(len(weights), np.inf)

    def gradient_at(_: int) -> Array:
        nonlocal fitted
        gradient[active], fitted = BP.gradient(weights[active], x, y, sample_weight)
        return gradient

    def all_flat(update: int) -> bool:
        nonlocal active, x, y, sample_weight
        if (update + 1) % _CHECK_EVERY == 0:
            error = ((fitted - y) ** 2 * sample_weight).sum(axis=(1, 2))
            going = error < least[active] - _LEAST_GAIN
            final[active], least[active], epochs[active] = weights[active], error, update + 1
            active, x, y, sample_weight = active[going], x[going], y[going], sample_weight[going]
        return not len(active)

    fit(weights, gradient_at, repeat(BP_RATE, MAX_EPOCHS), after=all_flat)
    return final, epochs


def _scaled(lags: Array, year: int) -> tuple[Array, Array, Array]:
    """Network inputs from (lag, row) logs, and the centre and scale that undo them."""
    centre = lags[-year:].mean(axis=0)
    scale = np.abs(lags - centre).mean(axis=0) + 0.01
    return np.vstack([(lags - centre) / scale, np.log(scale) / 2 + 1]), centre, scale


def shared(
    data: Adjusted, ahead: int, updates: int, sees_season: bool, rng: np.random.Generator
) -> Array:
    """One network for all classes, from three years of logs to the loans of every month ahead."""
    months, year = data.level.shape[1], data.season.shape[1]
    lags = 3 * year
    season = data.indices(-lags, months + ahead) if sees_season else 1
    level = np.pad(data.level, ((0, 0), (lags, ahead)), "edge")
    level[:, :lags] = data.level[:, :year].mean(axis=1, keepdims=True)
    logs = np.log1p(level * season).astype(np.float32)
    known = np.pad(data.known, ((0, 0), (lags, ahead)))
    windows = sliding_window_view(logs, lags + ahead, axis=1)
    targets = sliding_window_view(known[:, lags:], ahead, axis=1)
    classes, cuts = np.nonzero(data.known & (np.cumsum(data.known, axis=1) > year))
    network = Network((lags + 1, 128, 128, ahead), "relu")
    weights = network.initial(1, rng)
    updates = min(updates, 100 + _PASSES * len(cuts) // _BATCH)

    def gradient_at(_: int) -> Array:
        at = rng.integers(len(cuts), size=_BATCH)
        window = np.ascontiguousarray(windows[classes[at], cuts[at]].T)
        x, centre, scale = _scaled(window[:lags], year)
        sample_weight = targets[classes[at], cuts[at]].T * np.sqrt(scale) / _BATCH
        y = (window[lags:] - centre) / scale
        return network.gradient(weights, x, y, sample_weight, "absolute")[0]

    rates = (2e-3 * min((update + 1) / 20, 1 - update / updates) for update in range(updates))
    fit(weights, gradient_at, rates, decay=0.5)
    latest = windows[:, months, :lags].T
    x, centre, scale = _scaled(latest, year)
    forecast = centre + scale * network.predict(weights, x)[0]
    capped = np.clip(forecast, latest.min(axis=0) - 0.5, latest.max(axis=0) + 0.5)
    loans: Array = np.maximum(np.expm1(capped.T), 0)
    return loans if sees_season else loans * data.indices(months, months + ahead)


def own(data: Adjusted, ahead: int, rng: np.random.Generator) -> Array:
    """Levels from one network a class, on a year of lags and the month, fed its own forecasts."""
    return np.vstack([_own(data.take(rows), ahead, rng) for rows in _batches(len(data.level))])


def _own(data: Adjusted, ahead: int, rng: np.random.Generator) -> Array:
    months, year = data.level.shape[1], data.season.shape[1]
    logs = np.log1p(data.level)
    scale = np.abs(logs[:, year:] - logs[:, :-year]).sum(axis=1, keepdims=True)
    scale = scale / np.maximum(data.age[:, None] - year, 1) + 1e-4
    path = np.pad(logs / scale, ((0, 0), (0, ahead)))
    angle = 2 * np.pi * np.arange(months + ahead) / year
    clock = np.tile(np.stack([np.sin(angle), np.cos(angle)]) / 2, (len(logs), 1, 1))

    def inputs(start: int, stop: int) -> tuple[Array, Array]:
        lags = sliding_window_view(path[:, start - year : stop - 1], stop - start, axis=1)
        centre = lags.mean(axis=1, keepdims=True)
        return np.hstack([lags - centre, clock[:, :, start:stop]], dtype=np.float32), centre

    first = months - int(data.age.max()) + year
    x, centre = inputs(first, months)
    y = (path[:, None, first:months] - centre).astype(np.float32)
    used = (data.known & (np.cumsum(data.known, axis=1) > year))[:, None, first:]
    sample_weight = ratio(used, used.sum(axis=2, keepdims=True), 0).astype(np.float32)
    network = Network((year + 2, 4, 1))
    weights = network.initial(len(logs), rng) * np.float32(0.3)
    rates = (0.04 * (1 - epoch / _OWN_EPOCHS) for epoch in range(_OWN_EPOCHS))
    fit(weights, lambda _: network.gradient(weights, x, y, sample_weight, "absolute")[0], rates, 6)
    for month in range(months, months + ahead):
        x, centre = inputs(month, month + 1)
        path[:, month] = (centre + network.predict(weights, x))[:, 0, 0]
    return np.asarray(np.maximum(np.expm1(path[:, months:] * scale), 0))
