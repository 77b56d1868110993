"""LightGBM trees that correct the ridge, learning from its out-of-fold errors."""

from collections.abc import Callable

import lightgbm
import numpy as np

from nightmill.tasks.cars.maths import ridge
from nightmill.tasks.cars.maths.design import Arrays, Design, Settings
from nightmill.tasks.learning.network import Floats

_FOLDS = 8


def _inputs(design: Design, guide: Floats) -> Floats:
    # Rounded, so that a last bit that depends on the batch cannot change a row's branch.
    return np.column_stack([design.encoded.codes, design.encoded.quantities, guide.round(6)])


def fit(design: Design, y: Floats, settings: Settings, seed: int) -> Arrays:
    """Rows come sorted by car, so that a car's listings fall in one fold."""
    guide, folds = np.empty(len(y)), np.arange(len(y)) * _FOLDS // len(y)
    for fold in np.unique(folds):
        inside = folds == fold
        partial = ridge.fit(design[~inside], y[~inside], settings["penalty"])
        guide[inside] = ridge.predict(partial, design[inside])
    options = {
        "objective": "huber",
        "alpha": 0.1,
        "learning_rate": settings["tree_rate"],
        "num_leaves": round(settings["leaves"] * np.clip(len(y) / 2500, 1, 16) ** 0.5),
        "min_data_in_leaf": round(settings["leaf_rows"]),
        "feature_fraction": settings["column_share"],
        "min_data_per_group": 20,
        "cat_smooth": 20,
        "cat_l2": 20,
        "seed": seed,
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    categories = list(range(design.encoded.codes.shape[1]))
    rows = lightgbm.Dataset(_inputs(design, guide), y - guide, categorical_feature=categories)
    booster = lightgbm.train(options, rows, int(np.clip(5 * len(y) ** 0.5, 50, 1500)))
    trees = np.frombuffer(booster.model_to_string().encode(), np.uint8)
    return ridge.fit(design, y, settings["penalty"]) | {"trees": trees}


def predictor(model: Arrays) -> Callable[[Design], Floats]:
    booster = lightgbm.Booster(model_str=model["trees"].tobytes().decode())

    def predict(design: Design) -> Floats:
        guide = ridge.predict(model, design)
        return np.asarray(guide + booster.predict(_inputs(design, guide), num_threads=1))

    return predict
