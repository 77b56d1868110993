"""A very large file is cut into bands of price, each with members of its own.

The bands train side by side. A ridge regression says which one a car is in.
"""

import numpy as np
from numpy.typing import NDArray

from nightmill.tasks.cars.maths import ridge
from nightmill.tasks.cars.maths.design import Arrays, Design
from nightmill.tasks.learning.network import Floats

LEAST_ROWS = 200_000
ROWS_PER_BAND = 60_000  # bands of 4,000 rows raised the error by a sixteenth


def fit(sample: Design, y: Floats, rows: int) -> Arrays:
    """What to add to the scales of a file of so many rows."""
    if rows < LEAST_ROWS:
        return {}
    model, wanted = ridge.fit(sample, y, 1.0), rows // ROWS_PER_BAND
    estimates, size, cuts = np.sort(_estimates(model, sample)), len(y) // wanted, [-np.inf]
    for cut in estimates[size : wanted * size : size]:
        # Cars of one estimate stay together, which must not leave a band nearly empty.
        if np.ptp(estimates.searchsorted([cuts[-1], cut])) > size / 2:
            cuts.append(cut)
    return model | {"band_cuts": np.array(cuts[1:])}


def _estimates(model: Arrays, design: Design) -> Floats:
    """Rounded, so that a last bit that depends on the batch cannot change a car's band."""
    return ridge.predict(model, design).round(6)


def count(scales: Arrays) -> int:
    return len(scales.get("band_cuts", ())) + 1


def of(scales: Arrays, design: Design) -> NDArray[np.intp]:
    if count(scales) == 1:
        return np.zeros(len(design), np.intp)
    return scales["band_cuts"].searchsorted(_estimates(scales, design), "right")
