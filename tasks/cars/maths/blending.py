"""How much say each member of the ensemble gets. Errors are in log price, (member, row)."""

import numpy as np
from scipy import optimize

from nightmill.tasks.cars.maths.columns import Mask
from nightmill.tasks.learning.network import Floats

_SHRINKAGE = 30  # toward the prior, in rows of average error: it decides on a small file only
_LEAST_WEIGHT = 0.04  # a member with less is not worth its final fit
_ROUNDING = 0.01  # of the absolute error's corner, so that it has a slope everywhere
_LOST = 1.1  # a smaller gap between errors may be chance


def weights(errors: Floats, prior: Floats, is_masked: Mask) -> Floats:
    """Those of least absolute error. One member that has learnt from masked rows always stays."""
    prior = prior / prior.sum()
    usual = np.hypot(prior @ errors, _ROUNDING).mean()

    def cost(shares: Floats) -> tuple[float, Floats]:
        blended, moved = shares @ errors, shares - prior
        sizes = np.hypot(blended, _ROUNDING)
        value = sizes.sum() / usual + _SHRINKAGE * moved @ moved
        slope = errors @ (blended / sizes) / usual + 2 * _SHRINKAGE * moved
        return value / len(sizes), slope / len(sizes)

    found = optimize.minimize(
        cost,
        prior,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(prior),
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
        tol=1e-9,
    ).x
    spare = np.flatnonzero(is_masked)[found[is_masked].argmax()]
    found[spare] = max(found[spare], _LEAST_WEIGHT)
    found[found < _LEAST_WEIGHT] = 0
    return np.asarray((found / found.sum()).round(3))


def is_lost(complete: Floats, blanked: Floats, shares: Floats) -> Mask:
    """The members whose error grows most when an input is blanked, if the rest do better alone."""
    before, after = (np.hypot(one, _ROUNDING).mean(axis=1) for one in (complete, blanked))
    lost = after / before > _LOST * (after / before).min()
    without, with_them = (
        np.abs(blend(blanked, shares, out[:, None])) for out in (lost, lost & False)
    )
    return np.asarray(lost & (_LOST * without.mean() < with_them.mean()))


def blend(logs: Floats, shares: Floats, is_out: Mask) -> Floats:
    """A member has no say in the rows where it is out, unless all are."""
    say = shares[:, None] * (~is_out | is_out.all(axis=0))
    return np.asarray((say * logs).sum(axis=0) / say.sum(axis=0))
