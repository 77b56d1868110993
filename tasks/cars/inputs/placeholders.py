"""Prices that are typed to get a listing accepted, such as 1, 12345 and 99999999."""

import numpy as np

from nightmill import Sheet
from nightmill.tasks.cars.inputs.listings import Roles
from nightmill.tasks.cars.maths import ridge
from nightmill.tasks.cars.maths.columns import Mask
from nightmill.tasks.cars.maths.design import Design, knots_of
from nightmill.tasks.learning.features import Encoder
from nightmill.tasks.learning.network import Floats

_LENGTHS = range(4, 16)
_KEYED = [float(keys[:n]) for keys in ("123456789012345", "1" * 15) for n in _LENGTHS]
# These are also real prices: 9999 and 8888 often, and 1 or 123 where prices are in 万.
_REPEATED = [1.0, 123.0, *(float(digit * n) for digit in "123456789" for n in (3, *_LENGTHS))]
_WILD, _FAR = 15, 3  # times what the car is worth: for any price, and for a repeated digit
_WIDEST_MARKET = 100  # times its median price
_ROWS_TO_FIT = 20_000


def is_placeholder(price: Floats, worth: Floats, is_unusual: Mask) -> Mask:
    """The more a price looks like a run of keys, the less far it need be from the car's worth."""
    times = np.maximum(price / worth, worth / price)
    is_far = np.isin(price, _REPEATED) & (times > _FAR)
    return np.asarray((times > _WILD) | is_unusual & (is_far | np.isin(price, _KEYED)))


def find(sheet: Sheet, roles: Roles, price: Floats) -> Mask:
    """A ridge regression on the plain prices says what each doubtful row's car is worth."""
    is_plain, found = ~np.isin(price, _KEYED + _REPEATED), np.zeros(len(price), bool)
    if not is_plain.any():
        return found
    y = np.log(price)
    apart = np.abs(y - np.quantile(y[is_plain], 0.5, method="lower"))
    doubtful = ~is_plain | (apart > np.log(_FAR))
    if not doubtful.any():
        return found
    rows = np.flatnonzero(is_plain & (apart < np.log(_WIDEST_MARKET)))
    rows = rows[:: 1 + len(rows) // _ROWS_TO_FIT]
    quiet = sheet.uncounted()
    encoder = Encoder.fit(quiet.take(rows), roles, min_count=2, most=8000)
    encoded = encoder.encode(quiet.take(rows))
    knots = knots_of(encoded.quantities)
    design = Design.of(encoder, encoded, knots)
    model = ridge.fit(design, y[rows], 1.0)
    usual = np.quantile(np.abs(ridge.predict(model, design) - y[rows]), 0.95)
    worth = ridge.predict(model, Design.of(encoder, encoder.encode(quiet.take(doubtful)), knots))
    is_unusual = np.abs(worth - y[doubtful]) > usual
    found[doubtful] = is_placeholder(price[doubtful], np.exp(worth), is_unusual)
    return found
