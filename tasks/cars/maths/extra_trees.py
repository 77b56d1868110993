"""Boosted trees whose splits fall at random, which makes their curves smooth."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from nightmill.tasks.cars.maths import boosted
from nightmill.tasks.cars.maths.design import Arrays, Design, Settings
from nightmill.tasks.learning.network import Floats


def _inputs(design: Design) -> sparse.csr_matrix:
    cars = design.encoded
    dense = np.column_stack([cars.codes, cars.quantities])
    return boosted.side_by_side(dense, cars.bags[:, : boosted.TOKENS])


def fit(design: Design, y: Floats, settings: Settings, seed: int) -> Arrays:
    options = {
        "extra_trees": True,
        "alpha": 0.2,
        "learning_rate": 0.12,
        "num_leaves": round(31 * np.clip(len(y) / 10_000, 1, 16) ** 0.5),
        "min_data_in_leaf": 2,
        "min_data_per_group": 2,
        "cat_smooth": 2,
        "feature_fraction": boosted.column_share(design),
        "seed": seed,
    }
    categories = design.encoded.codes.shape[1]
    return boosted.grow(_inputs(design), y, boosted.rounds_for(len(y)), options, categories)


def predictor(model: Arrays) -> Callable[[Design], Floats]:
    trees = boosted.grown(model)
    return lambda design: trees(_inputs(design))
