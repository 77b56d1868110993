"""One interface to all the models, and the six that learn a row at a time.

A model's state is named arrays. Those named `table…` start with one row for each code of each
field, and those named `…squares` are Adagrad's sums.
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from nightmill.tasks.ctr.maths import kernels, rates, trees
from nightmill.tasks.ctr.maths.arrays import Arrays, Floats, Impressions, Ints, pooled
from nightmill.tasks.ctr.maths.models import DEEP
from nightmill.tasks.ctr.records import Shape, Trial

_BLOCK_CELLS = 4_000_000  # bounds the memory of the inputs made from the codes
_NO_CLICKS = np.empty(0, np.float32)  # with which a kernel scores and does not learn
_LINEAR = ("table_weights", "table_weights_squares")
_VECTORS = ("table_vectors", "table_vectors_squares")


class Learner(Protocol):
    def learn(self, rows: Impressions, /) -> None:
        """One pass over the rows."""

    def logits(self, codes: Ints) -> Floats: ...

    def state(self) -> Arrays:
        """A copy, from which it continues exactly."""


def build(trial: Trial, shape: Shape, state: Arrays | None = None) -> Learner:
    """A model of trees needs a state: see `first`."""
    if trial.model in DEEP:
        from nightmill.tasks.ctr.maths.deep import Deep  # torch

        return Deep(trial, shape, state)
    if trial.model == "gbdt-rates" and state:
        return rates.Rates(trial, state)
    return Shallow(trial, shape, state or first_state(trial, shape))


def first_state(trial: Trial, shape: Shape, extra_ids: int = 0) -> Arrays:
    ids, slots = sum(shape.sizes), sum(shape.slots)
    if trial.model == "poly2":
        extra_ids = min(4 * ids * ids, shape.rows * slots * slots, 2**22)
    state = {"bias": np.array([math.log(shape.click_rate / (1 - shape.click_rate)), 0], np.float32)}
    if trial.model != "mlr":
        state |= {name: np.zeros(ids + extra_ids, np.float32) for name in _LINEAR}
    size = int(trial.settings.get("size", 0))
    width = {"fm": size, "ffm": slots * 4 * math.ceil(size / 4), "mlr": 2 * size}.get(trial.model)
    if width:
        vectors = np.random.default_rng(trial.seed).random((ids, width), np.float32)
        vectors -= 0.5
        vectors *= 0.3 if trial.model == "mlr" else 0.1
        state |= {"table_vectors": vectors, "table_vectors_squares": np.zeros(ids, np.float32)}
    return state


def first(
    trial: Trial, shape: Shape, training: Impressions, validation: Impressions | None
) -> Learner:
    """A new model that has learnt these rows. Its trees, if it has any, grow on them."""
    validation = validation and trees.to_stop_by(trial, validation)
    if trial.model == "gbdt-rates":
        return rates.grown(trial, shape, training, validation)
    state = _boosted_state(trial, shape, training, validation) if trial.model == "gbdt-lr" else None
    learner = build(trial, shape, state)
    learner.learn(training)
    return learner


def _boosted_state(
    trial: Trial, shape: Shape, training: Impressions, validation: Impressions | None
) -> Arrays:
    """GBDT-LR (He and others, 2014) starts its LR from the values of the trees' leaves."""
    inputs = trees.TreeInputs(plan := trees.plan_of(shape))
    rows = training.take(slice(trial.tree_rows))
    held = validation and validation._replace(codes=inputs.of(validation.codes))
    rows = rows._replace(codes=inputs.of(rows.codes))
    forest, values = trees.grow(trial, rows, held, inputs.categories)
    state = first_state(trial, shape, len(values))
    state["bias"][0], state["table_weights"][-len(values) :] = 0, values
    # The trees have fitted these rows already, so their leaves take far smaller steps.
    state["table_weights_squares"][-len(values) :] = 400
    return state | forest | {"plan": plan}


class Shallow:
    """Poly2 and GBDT-LR are LR over more inputs: pairs of values, and the trees' leaves."""

    def __init__(self, trial: Trial, shape: Shape, state: Arrays) -> None:
        by_model = {"fm": kernels.factorised, "ffm": kernels.field_aware, "mlr": kernels.mixture}
        self._state, self._kernel = state, by_model.get(trial.model, kernels.linear)
        tables = tuple(state[name] for name in ("bias", *_LINEAR, *_VECTORS) if name in state)
        self._arguments = float(trial.settings["rate"]), float(trial.settings["l2"]), tables
        offsets, first = np.array(shape.offsets, np.int32), sum(shape.sizes)
        self._inputs: Callable[[Ints], Ints] = lambda codes: codes + offsets
        width = len(offsets)
        if trial.model == "poly2":
            buckets, width = len(state["table_weights"]) - first, width * (width + 1) // 2
            self._inputs = lambda codes: kernels.with_pairs(codes, offsets, first, buckets)
        elif trial.model == "gbdt-lr":
            inputs = trees.TreeInputs(state["plan"])
            forest = state["roots"], state["nodes"], state["masks"]
            width += len(state["roots"])
            self._inputs = lambda codes: np.hstack(
                [codes + offsets, kernels.leaves(inputs.of(codes), *forest) + first]
            )
        self._block = max(_BLOCK_CELLS // width, 1)

    def _pass(self, codes: Ints, clicks: Floats, shown: Floats) -> Floats:
        blocks = (slice(start, start + self._block) for start in range(0, len(codes), self._block))
        logits = [
            self._kernel(self._inputs(pooled(codes[b])), clicks[b], shown[b], *self._arguments)
            for b in blocks
        ]
        return np.concatenate(logits)

    def learn(self, rows: Impressions) -> None:
        self._pass(rows.codes, rows.clicks.astype(np.float32), rows.shown.astype(np.float32))

    def logits(self, codes: Ints) -> Floats:
        return self._pass(codes, _NO_CLICKS, _NO_CLICKS)

    def state(self) -> Arrays:
        return {name: values.copy() for name, values in self._state.items()}


def grown(state: Arrays, old: Shape, new: Shape) -> Arrays:
    """A state ready for a new batch. A new value starts as its field's "rare or unseen"."""
    sources, is_new, start = [], [], 0
    for had, has in zip(old.sizes, new.sizes, strict=True):
        codes = np.arange(has)
        sources.append(start + np.where(codes < had, codes, 0))
        is_new.append(codes >= had)
        start += had
    found = dict(state)
    for name, values in state.items():
        if name.startswith("table"):
            found[name] = values[np.concatenate([*sources, np.arange(start, len(values))])]
        if name.endswith("squares"):
            found[name] = found[name] / 4  # or steps would shrink to nothing over many nights
            if name.startswith("table"):
                found[name][np.flatnonzero(np.concatenate(is_new))] = 0
    return found
