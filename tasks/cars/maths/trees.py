"""LightGBM trees that correct the ridge, learning from its out-of-fold errors."""

from collections.abc import Callable

import numpy as np

from nightmill.tasks.cars.maths import boosted, ridge
from nightmill.tasks.cars.maths.design import Arrays, Design, Settings
from nightmill.tasks.learning.network import Floats

_MANY_ROWS = 50_000  # a ridge on two thirds of so many is as good as one on all


def _inputs(design: Design, guide: Floats) -> Floats:
    # Rounded, so that a last bit that depends on the batch cannot change a row's branch.
    return np.column_stack([design.encoded.codes, design.encoded.quantities, guide.round(6)])


def fit(design: Design, y: Floats, settings: Settings, seed: int) -> Arrays:
    """Rows come sorted by car, so that a car's listings fall in one fold."""
    count = 8 if len(y) < _MANY_ROWS else 3
    guide, folds = np.empty(len(y)), np.arange(len(y)) * count // len(y)
    for fold in np.unique(folds):
        inside = folds == fold
        partial = ridge.fit(design[~inside], y[~inside], settings["penalty"])
        guide[inside] = ridge.predict(partial, design[inside])
    options = {
        "extra_trees": True,
        "alpha": 0.05,
        "learning_rate": settings["tree_rate"],
        "num_leaves": round(settings["leaves"] * np.clip(len(y) / 2500, 1, 16) ** 0.5),
        "min_data_in_leaf": round(settings["leaf_rows"]),
        "feature_fraction": settings["column_share"],
        "min_data_per_group": 20,
        "cat_smooth": 20,
        "cat_l2": 20,
        "seed": seed,
    }
    rounds = int(np.clip(7.5 * len(y) ** 0.5, 75, 1500))
    categories = design.encoded.codes.shape[1]
    trees = boosted.grow(_inputs(design, guide), y - guide, rounds, options, categories)
    return ridge.fit(design, y, settings["penalty"]) | trees


def predictor(model: Arrays) -> Callable[[Design], Floats]:
    trees = boosted.grown(model)

    def predict(design: Design) -> Floats:
        guide = ridge.predict(model, design)
        return np.asarray(guide + trees(_inputs(design, guide)))

    return predict
