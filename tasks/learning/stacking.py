"""Chooses which models to average, from their predictions for rows that they have not learnt."""

from collections.abc import Callable

import numpy as np

from nightmill.tasks.learning.metrics import Array

_ROUNDS = 8  # shares come in eighths at the finest, which leaves little room to fit noise
_LEAST_GAIN = 2e-4  # relative: another model must be worth its time when scoring


def select(
    predictions: Array, loss_of: Callable[[Array], float], most: int, keep_all: bool = False
) -> tuple[Array, Array]:
    """Caruana's forward selection: how often each model is picked, and the picks' mean prediction.

    `predictions` is (model, row). Up to `most` models are picked; `keep_all` starts with each once.
    """
    picks = np.full(len(predictions), float(keep_all))
    total = picks @ predictions
    loss = loss_of(total / len(picks)) if keep_all else np.inf
    for count in range(int(picks.sum()) + 1, _ROUNDS + 1):
        allowed = np.flatnonzero(picks) if np.count_nonzero(picks) >= most else range(len(picks))
        new_loss, pick = min((loss_of((total + predictions[at]) / count), at) for at in allowed)
        if new_loss > loss * (1 - _LEAST_GAIN):
            break
        picks[pick] += 1
        total, loss = total + predictions[pick], new_loss
    return picks, total / picks.sum()
