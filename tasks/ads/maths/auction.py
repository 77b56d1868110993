"""One slot's sealed-bid auction: exact winners, and VCG prices."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nightmill.tasks.learning.network import Floats

Mask = NDArray[np.bool_]
# The jump heuristic takes three quarters of the time on problems this small. scipy hands the
# option to HiGHS with a warning that it does not know it.
_EXACT = {"mip_rel_gap": 0, "mip_heuristic_run_feasibility_jump": False}


def winners(values: Floats, seconds: Floats, capacity: float) -> Mask:
    """The bids of greatest total value that fit."""
    lengths, room = np.rint(seconds * 1000).astype(np.int64), round(capacity * 1000)
    # Among bids of one length, only as many of the best as fit can win.
    order = np.lexsort((-values, lengths))
    place = np.arange(len(order)) - np.searchsorted(lengths[order], lengths[order])
    able = order[(place < room // lengths[order]) & (values[order] > 0)]
    if lengths[able].sum() > room:
        from scipy.optimize import milp  # a tenth of a second that the other ad jobs do without

        unit = np.gcd.reduce(lengths[able])
        fits = (lengths[able] // unit, -np.inf, room // unit)
        with warnings.catch_warnings(action="ignore"):
            solved = milp(
                -values[able], constraints=fits, integrality=1, bounds=(0, 1), options=dict(_EXACT)
            )
        able = able[solved.x > 0.5] if solved.success else able
        if lengths[able].sum() > room:
            raise ArithmeticError(f"The solver found no winners that fit: {solved.message}")
    won = np.zeros(len(values), bool)
    won[able] = True
    return won


def settle(
    advertisers: NDArray[Any],
    seconds: Floats,
    amounts: Floats,
    floors: Floats,
    weights: Floats,
    capacity: float,
) -> Floats:
    """Each bid's price; NaN where it lost.

    An advertiser pays the value that the others lose by its taking part. One with several
    winning bids pays each floor, and the same share of what each bid offers above it.
    """
    values = np.where(amounts >= floors, weights * amounts, 0)
    won = winners(values, seconds, capacity)
    prices = np.full(len(values), np.nan)
    for advertiser in np.unique(advertisers[won]):
        own = advertisers == advertiser
        mine, others = won & own, np.where(own, 0, values)
        harm = others[winners(others, seconds, capacity)].sum() - others[won].sum()
        margin = amounts[mine] - floors[mine]
        excess, most = harm - weights[mine] @ floors[mine], weights[mine] @ margin
        owed = floors[mine] + margin * (excess / most if most else 0)
        prices[mine] = np.clip(owed.round(2), floors[mine], amounts[mine])
    return prices
