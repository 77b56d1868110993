"""Scores, intervals and influence, from rows that the model did not train on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from nightmill.tasks.learning.features import Encoded, Encoder
from nightmill.tasks.learning.network import Floats

_COVERAGE = 0.9
_ROWS_PER_BAND = 200


def percentage_error(actual: Floats, predicted: Floats) -> float:
    return float(100 * np.mean(np.abs(predicted / actual - 1)))


def scores(actual: Floats, predicted: Floats) -> dict[str, float]:
    mse = float(np.mean((predicted - actual) ** 2))
    varies = actual.std() > 0 and predicted.std() > 0
    return {
        "mse": mse,
        "rmse": mse**0.5,
        "r": float(np.corrcoef(actual, predicted)[0, 1]) if varies else 0.0,
        "mape": percentage_error(actual, predicted),
        "median_ape": float(100 * np.median(np.abs(predicted / actual - 1))),
    }


def interval(actual: Floats, predicted: Floats) -> dict[str, list[float]]:
    """Split-conformal bounds on the log ratio, for up to five bands of price."""
    ratios, logs = np.log(actual / predicted), np.log(predicted)
    found: dict[str, list[float]] = {"at": [], "low": [], "high": []}
    count = int(np.clip(len(actual) // _ROWS_PER_BAND, 1, 5))
    for band in np.array_split(np.argsort(logs, kind="stable"), count):
        tails = [(1 - _COVERAGE) / 2, (1 + _COVERAGE) / 2]
        low, high = np.quantile(ratios[band], tails, method="weibull")
        found["at"].append(float(np.median(logs[band])))
        found["low"].append(min(float(low), 0.0))
        found["high"].append(max(float(high), 0.0))
    return found


def influence(
    prices: Callable[[Encoded], Floats], encoder: Encoder, encoded: Encoded, seed: int
) -> list[tuple[str, float]]:
    """By how many percent prices move, on average, when one column is shuffled among the rows."""
    order, base = np.random.default_rng(seed).permutation(len(encoded)), prices(encoded)
    shuffled: dict[str, Encoded] = {}
    for at, feature in enumerate(encoder.of("number", "date")):
        quantities = encoded.quantities.copy()
        quantities[:, at] = quantities[order, at]
        shuffled[feature.name] = replace(encoded, quantities=quantities)
    for at, feature in enumerate(encoder.of("category")):
        codes = encoded.codes.copy()
        codes[:, at] = codes[order, at]
        shuffled[feature.name] = replace(encoded, codes=codes)
    start, bags = 0, encoded.bags
    for feature in encoder.of("text"):
        stop = start + len(feature.values)
        pieces = [bags[:, :start], bags[order][:, start:stop], bags[:, stop:]]
        shuffled[feature.name] = replace(encoded, bags=sparse.hstack(pieces, format="csr"))
        start = stop
    moves = {
        name: float(np.abs(np.log(prices(rows) / base)).mean()) for name, rows in shuffled.items()
    }
    return sorted(((name, 100 * move) for name, move in moves.items()), key=lambda pair: -pair[1])
