"""The grey model GM(1,1), for many series at once. Arrays are (series, period)."""

from dataclasses import dataclass

import numpy as np

from nightmill.tasks.borrowing.maths.seasons import Array, ratio, trailing

FEWEST_PERIODS = 4
_SMOOTH_BY = 4  # where a constant series, whose ratios are 1, 1/2, 1/3…, passes


@dataclass(frozen=True)
class Grey:
    a: Array  # development coefficient
    b: Array  # grey input
    fitted: Array
    forecast: Array
    smoothness: Array
    is_non_negative: Array
    quasi_smooth_from: Array  # the least k from which smoothness stays under 0.5, or NaN
    is_quasi_smooth: Array
    has_level_ratios: Array
    posterior_variance_ratio: Array
    small_error_probability: Array


def gm11(series: Array, ahead: int) -> Grey:
    periods = series.shape[1]
    accumulated = series.cumsum(axis=1)
    means = (accumulated[:, 1:] + accumulated[:, :-1]) / 2
    centred = means - means.mean(axis=1, keepdims=True)
    a = -ratio((centred * series[:, 1:]).sum(axis=1), (centred**2).sum(axis=1), 0)
    b = series[:, 1:].mean(axis=1) + a * means.mean(axis=1)
    # The response in a form that holds as `a` goes to 0, as it does for a constant series.
    growth = ratio(np.abs(np.expm1(-a)), np.abs(a), 1)
    second = (b - a * series[:, 0]) * growth
    curve = second[:, None] * np.exp(-a[:, None] * np.arange(periods - 1 + ahead))
    fitted = np.hstack([series[:, :1], curve[:, : periods - 1]])
    residuals, deviation = series - fitted, series.std(axis=1)
    distances = np.abs(residuals - residuals.mean(axis=1, keepdims=True))
    smoothness = ratio(series[:, 1:], accumulated[:, :-1])
    lasting = trailing(smoothness < 0.5).sum(axis=1)
    levels, bound = ratio(series[:, :-1], series[:, 1:]), np.exp(2 / (periods + 1))
    return Grey(
        a=a,
        b=b,
        fitted=fitted,
        forecast=np.maximum(curve[:, periods - 1 :], 0),
        smoothness=smoothness,
        is_non_negative=series.min(axis=1) >= 0,
        quasi_smooth_from=np.where(lasting > 0, periods + 1 - lasting, np.nan),
        is_quasi_smooth=periods + 1 - lasting <= _SMOOTH_BY,
        has_level_ratios=((levels > 1 / bound) & (levels < bound)).all(axis=1),
        posterior_variance_ratio=ratio(residuals.std(axis=1), deviation, 0),
        small_error_probability=(distances <= 0.6745 * deviation[:, None] + 1e-9).mean(axis=1),
    )
