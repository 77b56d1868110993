"""Scores and blends trials by their logits for the validation rows."""

import numpy as np

from nightmill.tasks.ctr.maths.inference import click_rate
from nightmill.tasks.ctr.records import Chosen, Quality
from nightmill.tasks.learning import metrics, stacking
from nightmill.tasks.learning.logistic import calibrate
from nightmill.tasks.learning.metrics import Array, log_loss, probability


def quality(logits: Array, clicks: Array) -> Quality:
    calibration = float(probability(logits).sum() / clicks.sum()) if clicks.any() else None
    return Quality(metrics.auc(logits, clicks), log_loss(logits, clicks), calibration)


def calibrated_loss(logits: Array, clicks: Array) -> float:
    """What epochs and trials are compared by, since the model that is kept gets calibrated."""
    slope, bias = calibrate(logits, clicks)
    return log_loss(slope * logits + bias, clicks)


def blend(each: Array, clicks: Array, most: int, keep_all: bool = False) -> Chosen:
    """`each` is (trial, row). The trials are calibrated, averaged, and calibrated again."""
    fits = np.array([calibrate(one, clicks) for one in each])
    tuned = each * fits[:, :1] + fits[:, 1:]
    picks, mean = stacking.select(tuned, lambda logits: log_loss(logits, clicks), most, keep_all)
    slope, bias = calibrate(mean, clicks)
    weights = slope * (picks / picks.sum() * fits[:, 0])
    bias += slope * float(picks @ fits[:, 1] / picks.sum())

    logits = weights @ each + bias
    misses, hits = metrics.roc(logits, clicks)
    shown = np.unique(np.linspace(0, len(hits) - 1, 200).astype(int))
    tenths = np.array_split(np.argsort(logits, kind="stable"), min(10, len(logits)))
    return Chosen(
        weights.tolist(),
        bias,
        quality(logits, clicks),
        metrics.constant_loss(clicks),
        (misses[shown].tolist(), hits[shown].tolist()),
        [float(probability(logits[rows]).mean()) for rows in tenths],
        [click_rate(len(rows), int(clicks[rows].sum())) for rows in tenths],
    )
