"""Scores and blends trials by their logits for the validation rows."""

import numpy as np

from nightmill.tasks.ctr.maths.arrays import Impressions
from nightmill.tasks.ctr.maths.inference import click_rate
from nightmill.tasks.ctr.records import Chosen, Quality
from nightmill.tasks.learning import metrics, stacking
from nightmill.tasks.learning.logistic import calibrate
from nightmill.tasks.learning.metrics import Array, log_loss, probability


def quality(logits: Array, clicks: Array, shown: Array | None = None) -> Quality:
    expected, actual = (metrics.totals(one, shown)[1] for one in (probability(logits), clicks))
    scores = metrics.auc(logits, clicks, shown), log_loss(logits, clicks, shown)
    return Quality(*scores, expected / actual if actual else None)


def calibrated_loss(logits: Array, clicks: Array, shown: Array | None = None) -> float:
    """What epochs and trials are compared by, since the model that is kept gets calibrated."""
    slope, bias = calibrate(logits, clicks, shown)
    return log_loss(slope * logits + bias, clicks, shown)


def blend(each: Array, rows: Impressions, most: int, keep_all: bool = False) -> Chosen:
    """`each` is (trial, row). The trials are calibrated, averaged, and calibrated again."""
    labels = rows.clicks, rows.weights
    fits = np.array([calibrate(one, *labels) for one in each])
    tuned = each * fits[:, :1] + fits[:, 1:]
    picks, mean = stacking.select(tuned, lambda logits: log_loss(logits, *labels), most, keep_all)
    slope, bias = calibrate(mean, *labels)
    weights = slope * (picks / picks.sum() * fits[:, 0])
    bias += slope * float(picks @ fits[:, 1] / picks.sum())

    logits = weights @ each + bias
    misses, hits = metrics.roc(logits, *labels)
    drawn = np.unique(np.linspace(0, len(hits) - 1, 200).astype(int))
    tenths = np.array_split(np.argsort(logits, kind="stable"), min(10, len(logits)))
    shown = rows.shown
    return Chosen(
        weights.tolist(),
        bias,
        quality(logits, *labels),
        metrics.constant_loss(*labels),
        (misses[drawn].tolist(), hits[drawn].tolist()),
        [float(np.average(probability(logits[at]), weights=shown[at])) for at in tenths],
        [click_rate(*map(round, metrics.totals(rows.clicks[at], shown[at]))) for at in tenths],
    )
