"""A budget divided by shares, in whole cents and whole copies."""

import numpy as np

from nightmill.tasks.borrowing.maths.seasons import Array


def _apportioned(total: int, shares: Array) -> Array:
    """Whole numbers that sum to the total, by largest remainders."""
    exact = total * shares / shares.sum()
    whole: Array = np.floor(exact).astype(np.int64)
    whole[np.argsort(whole - exact, kind="stable")[: total - whole.sum()]] += 1
    return whole


def plan(budget: float, shares: Array, prices: Array | None) -> tuple[Array, Array | None]:
    """Each class's money, which sums to the budget, and the copies that it pays for."""
    total = round(budget * 100)
    if prices is None:
        return _apportioned(total, shares) / 100, None
    cents = np.rint(prices * 100).astype(np.int64)
    exact = total * shares / shares.sum() / cents
    copies = np.floor(exact).astype(np.int64)
    left = total - int(copies @ cents)
    # The classes' odd money is pooled, for one more copy each of those that came nearest to it.
    for at in np.argsort(copies - exact, kind="stable"):
        if shares[at] > 0 and cents[at] <= left:
            copies[at] += 1
            left -= int(cents[at])
    return (copies * cents + _apportioned(left, shares)) / 100, copies
