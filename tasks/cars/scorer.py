"""Prices listings with a stored model."""

import importlib
from types import ModuleType

import numpy as np

from nightmill import DataError, Model, Scores, Sheet, artifacts, restored
from nightmill.tasks.cars.maths import classic
from nightmill.tasks.cars.maths.design import Arrays, Design
from nightmill.tasks.cars.records import CarModel, RegressorKind, Valuation
from nightmill.tasks.learning.features import Encoded, Encoder
from nightmill.tasks.learning.network import Floats, Network

_ROWS_AT_ONCE = 10_000
# A price that is too high costs more percent than one as far too low, so the least percentage
# error lies a little under the middle of a log-price forecast.
_UNDER_THE_MIDDLE = 0.99


def regressor(kind: RegressorKind) -> ModuleType:
    """The module with its `fit` and `predictor`. It loads late, since one needs LightGBM."""
    return importlib.import_module(f"nightmill.tasks.cars.maths.{kind}")


class Valuer:
    def __init__(self, valuation: Valuation) -> None:
        self.encoder = Encoder.from_json(artifacts().get_json(valuation.encoder))
        self._scales = artifacts().get_arrays(valuation.scales)
        self._members = valuation.members
        self._classic: Arrays | None = None
        self._predictors = []
        for member in valuation.members:
            arrays = artifacts().get_arrays(member.arrays)
            if member.kind in ("linear", "network"):
                self._classic = arrays
            else:
                self._predictors.append(regressor(member.kind).predictor(arrays))

    def prices(self, encoded: Encoded) -> Floats:
        if len(encoded) > _ROWS_AT_ONCE:
            starts = range(0, len(encoded), _ROWS_AT_ONCE)
            return np.concatenate([self.prices(encoded[at : at + _ROWS_AT_ONCE]) for at in starts])
        least, most = self._scales["price_range"]
        if self._classic:
            network = Network(tuple(self._classic["sizes"].tolist()))
            scaled = network.predict(
                self._classic["best"], classic.inputs(self.encoder, encoded, self._scales)
            )
            return np.asarray(np.maximum(least + (scaled[0, 0] + 1) / 2 * (most - least), least))
        design = Design.of(self.encoder, encoded, self._scales["knots"])
        logs = [predict(design) for predict in self._predictors]
        mean = np.average(logs, axis=0, weights=[member.weight for member in self._members])
        return np.asarray(np.exp(mean) * _UNDER_THE_MIDDLE)


def bounds(interval: dict[str, list[float]], prices: Floats) -> tuple[Floats, Floats]:
    """`interval` gives the log ratios of the two ends at some log prices."""
    low, high = (
        np.interp(np.log(prices), interval["at"], interval[end]) for end in ("low", "high")
    )
    return prices * np.exp(low), prices * np.exp(high)


class CarScorer:
    def __init__(self, model: Model) -> None:
        stored = restored(CarModel, model.payload)
        self.valuer, self._interval = Valuer(stored.valuation), stored.interval

    def __call__(self, sheet: Sheet) -> Scores:
        encoded = self.valuer.encoder.encode(sheet)
        self._check_units(encoded, sheet.is_request)
        prices = self.valuer.prices(encoded)
        low, high = bounds(self._interval, prices)
        return {"price": _rounded(prices), "low": _rounded(low), "high": _rounded(high)}

    def _check_units(self, encoded: Encoded, one_by_one: bool) -> None:
        """Kilometres given to a model that learnt 万公里, or the reverse, would price silently."""
        features = self.valuer.encoder.of("number", "date")
        for feature, column in zip(features, encoded.quantities.T, strict=True):
            known = column[column > 0]
            if not len(known) or feature.mean <= 0:
                continue
            usual = known if one_by_one else np.median(known, keepdims=True)
            is_huge = usual > max(100 * feature.high, 1000 * feature.mean)
            is_tiny = (known if one_by_one else known.max()) < feature.mean / 1000
            if len(wrong := usual[is_huge | (is_tiny & (usual % 1 > 0))]):
                raise DataError(
                    f"Column '{feature.name}' is {'' if one_by_one else 'usually '}{wrong[0]:g} "
                    f"here, but averaged {feature.mean:g} in training. Give it in the training "
                    "file's unit."
                )


def _rounded(prices: Floats) -> Floats:
    """Seven digits: beyond them a price would depend on which rows were scored with it."""
    scale = 10.0 ** (6 - np.floor(np.log10(prices)))
    return np.asarray(np.round(prices * scale) / scale)
