"""The inputs of the linear model and the BP network, from -1 to 1 over the training rows."""

import numpy as np

from nightmill.tasks.cars.design import Arrays
from nightmill.tasks.learning.features import Encoded, Encoder
from nightmill.tasks.learning.network import Floats

FEW_VALUES = 20
_SHRINKAGE = 10  # rows' worth of "no premium" behind each value


def least_squares(x: Floats, y: Floats) -> Floats:
    """The weights and then the threshold of a network with no hidden layer."""
    return np.linalg.lstsq(np.vstack([x, np.ones(len(y))]).T, y, rcond=1e-8)[0]


def fit_scales(encoder: Encoder, encoded: Encoded, price: Floats) -> Arrays:
    """A category of many values, such as the make, becomes one input: each value's premium."""
    scales = {"often_blank": np.isnan(encoded.quantities).mean(axis=0) > 0.05}
    x = inputs(encoder, encoded, scales)
    weights = least_squares(x, price)
    unexplained = price - weights[:-1] @ x - weights[-1]
    for at, feature in enumerate(encoder.of("category")):
        if (values := len(feature.values)) > FEW_VALUES:
            codes = encoded.codes[:, at]
            totals = np.bincount(codes, unexplained, values + 1)
            premium = totals / (np.bincount(codes, minlength=values + 1) + _SHRINKAGE)
            scales[f"premium/{at:04}"] = (premium - premium.min()) / (np.ptp(premium) or 1)
    return scales


def inputs(encoder: Encoder, encoded: Encoded, scales: Arrays) -> Floats:
    """(input, row). A wild value stops a little beyond the range."""
    blanks = np.isnan(encoded.quantities[:, scales["often_blank"]])
    premiums = [
        premium[encoded.codes[:, int(name.removeprefix("premium/"))]]
        for name, premium in scales.items()
        if name.startswith("premium/")
    ]
    shares = np.vstack(
        [encoder.scaled(encoded, FEW_VALUES).T, blanks.T, *premiums], dtype=np.float64
    )
    return np.ascontiguousarray(np.clip(2 * shares - 1, -1.5, 1.5))
