"""A 64-64 network whose first layer sums an embedding for each category and name token."""

from collections.abc import Callable

import numpy as np

from nightmill.tasks.cars.design import Arrays, Design, Settings
from nightmill.tasks.learning.network import Adam, Floats, Network

_HEAD = Network((64, 64, 1), hidden="relu")
_HUBER = 0.1
_LEAST_GRADIENT = 1e-12  # Adam's averages for an absent token would decay into slow denormals


def fit(design: Design, y: Floats, settings: Settings, seed: int) -> Arrays:
    rng = np.random.default_rng(seed)
    target, split = (y - y.mean()).astype(np.float32), design.ramps.shape[1]
    first = rng.normal(0, 0.02, (design.width, 64)).astype(np.float32)
    head = _HEAD.initial(1, rng)
    optimisers = Adam(first, settings["decay"]), Adam(head, settings["decay"])
    batch = int(np.clip(len(y) // 32, 16, 1024))
    steps = max(min(1200, 2 * len(y)), 12 * len(y) // batch)
    order = np.concatenate([rng.permutation(len(y)) for _ in range(steps * batch // len(y) + 1)])
    for step in range(steps):
        rows = order[step * batch : (step + 1) * batch]
        ramps, marks = design.ramps[rows], design.marks[rows]
        kept = rng.random(marks.nnz, np.float32) >= settings["dropout"]
        marks.data *= kept / np.float32(1 - settings["dropout"])
        hidden = np.maximum(ramps @ first[:split] + marks @ first[split:], 0)  # (row, unit)
        values = _HEAD.activations(head, hidden.T)
        errors = np.clip(values[-1] - target[rows], -_HUBER, _HUBER) / batch
        head_gradient, delta = _HEAD.backward(head, values, errors)
        back = delta[0].T @ next(_HEAD.layers(head))[0][0] * (hidden > 0)
        rate = settings["rate"] * min((step + 1) / (0.1 * steps), (steps - step) / (0.9 * steps))
        optimisers[0].step(np.vstack([ramps.T @ back, marks.T @ back]) + _LEAST_GRADIENT, rate)
        optimisers[1].step(head_gradient + _LEAST_GRADIENT, rate)
    return {"first": first, "head": head, "centre": np.array([y.mean()])}


def predictor(model: Arrays) -> Callable[[Design], Floats]:
    first, head = model["first"].astype(np.float64), model["head"].astype(np.float64)

    def predict(design: Design) -> Floats:
        hidden = np.maximum(design.times(first), 0)
        return np.asarray(_HEAD.predict(head, hidden.T)[0, 0] + model["centre"])

    return predict
