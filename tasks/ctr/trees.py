"""GBDT-LR (He and others, 2014): boosted trees, whose leaves are inputs of an LR."""

import json
import re
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from nightmill.tasks.ctr import learners
from nightmill.tasks.ctr.kernels import Ints
from nightmill.tasks.ctr.learners import Arrays, Rows
from nightmill.tasks.ctr.records import Shape, Trial

_MAX_ROWS = 200_000
_MAX_TREES = 500
_MAX_CATEGORIES = 100  # the commonest of a field
_MAX_LIST_VALUES = 30


def _bytes(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode(), np.uint8)


class _Inputs:
    """A single value is one column of codes, and a list is one indicator for each common value."""

    def __init__(self, plan: dict[str, list[int]]) -> None:
        slots, sizes = np.array(plan["slots"]), np.array(plan["sizes"])
        starts, is_ordered = np.cumsum(slots) - slots, np.array(plan["ordered"], bool)
        self._singles = starts[slots == 1]
        self._limits = np.where(is_ordered, sizes, np.minimum(sizes, _MAX_CATEGORIES))[slots == 1]
        self._lists = [
            (slice(start, start + count), np.arange(2, min(size, _MAX_LIST_VALUES)))
            for start, count, size in zip(starts, slots, sizes, strict=True)
            if count > 1
        ]
        self.categories = np.flatnonzero(~is_ordered[slots == 1]).tolist()

    def of(self, codes: Ints) -> NDArray[np.float32]:
        singles = codes[:, self._singles]
        lists = [(codes[:, at, None] == values).any(axis=1) for at, values in self._lists]
        return np.hstack([singles * (singles < self._limits), *lists], dtype=np.float32)


def first_state(trial: Trial, shape: Shape, training: Rows, validation: Rows | None) -> Arrays:
    """Grows the trees. The LR starts from their leaf values."""
    plan: dict[str, Any] = {"sizes": shape.sizes, "slots": shape.slots, "ordered": shape.ordered}
    inputs, settings = _Inputs(plan), trial.settings
    parameters = {
        "objective": "binary",
        "learning_rate": settings["shrinkage"],
        "num_leaves": int(settings["leaves"]),
        "min_data_in_leaf": 10,
        "min_data_per_group": 20,
        "feature_fraction": settings["features"],
        "lambda_l2": 1.0,
        "extra_trees": bool(settings["random_splits"]),
        "seed": trial.seed,
        "num_threads": 1,
        "deterministic": True,
        "force_row_wise": True,
        "verbosity": -1,
    }
    codes, clicks = training[0][:_MAX_ROWS], training[1][:_MAX_ROWS]
    rows = lightgbm.Dataset(inputs.of(codes), clicks, categorical_feature=inputs.categories)
    booster = lightgbm.train(
        parameters,
        rows,
        int(settings.get("trees", _MAX_TREES)),
        [rows.create_valid(inputs.of(validation[0]), validation[1])] if validation else None,
        callbacks=[lightgbm.early_stopping(30, verbose=False)] if validation else None,
    )
    text = booster.model_to_string()
    leaves = [line.split() for line in re.findall(r"^leaf_value=(.*)$", text, re.M)]
    values = np.array([value for tree in leaves for value in tree], np.float32)
    state = learners.first_state(trial, shape, len(values))
    state["bias"][0], state["table_weights"][-len(values) :] = 0, values
    starts = np.cumsum([0, *map(len, leaves[:-1])], dtype=np.int32)
    return state | {"trees": _bytes(text), "plan": _bytes(json.dumps(plan)), "first_leaves": starts}


class Forest:
    def __init__(self, state: Arrays) -> None:
        self._booster = lightgbm.Booster(model_str=state["trees"].tobytes().decode())
        self._inputs = _Inputs(json.loads(state["plan"].tobytes()))
        self._first_leaves = state["first_leaves"]
        self.trees = len(self._first_leaves)

    def leaves(self, codes: Ints) -> Ints:
        """(row, tree): the leaf's number among all leaves."""
        found = self._booster.predict(self._inputs.of(codes), pred_leaf=True, num_threads=1)
        leaves: Ints = np.asarray(found, np.int32).reshape(len(codes), -1) + self._first_leaves
        return leaves
