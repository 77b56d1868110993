"""Finds the numbers whose exact value says more than their size.

In a file with no names, 57.6 mpg tells which version of a model a car is.
"""

import numpy as np

from nightmill.tasks.cars.maths import ridge
from nightmill.tasks.cars.maths.design import Design
from nightmill.tasks.learning.network import Floats

# Of the squared error. The other numbers of five files gained up to 0.011, and mpg 0.086.
_LEAST_GAIN = 0.02
_PADDING_ROWS = 5  # of no error, which keep a rare value's mean from following its noise
_OUTLIER = 0.3  # in log price
_MOST_VALUES = 2000


def levels_of(design: Design, y: Floats) -> Floats:
    """(column, value) for the repeated values of each such column, in order.

    It is one where a ridge's error on a car is like its errors on other cars of the same value.
    """
    errors = np.clip(y - ridge.predict(ridge.fit(design, y, 1.0), design), -_OUTLIER, _OUTLIER)
    found = [np.empty((0, 2))]
    for at, column in enumerate(design.encoded.quantities.T):
        values, rows, counts = np.unique(column, return_inverse=True, return_counts=True)
        others = (np.bincount(rows, errors)[rows] - errors) / (counts[rows] - 1 + _PADDING_ROWS)
        if ((errors - others) ** 2).sum() < (1 - _LEAST_GAIN) * errors @ errors:
            least = max(2, np.sort(counts)[-_MOST_VALUES:][0])
            kept = values[(counts >= least) & ~np.isnan(values)]
            found.append(np.column_stack([np.full(len(kept), at), kept]))
    return np.vstack(found)
