"""Folds from a stable hash of a record's identity, so that every run puts it in the same one."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def _mixed(values: Hashes) -> Hashes:
    """The SplitMix64 finaliser."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def identities(columns: Iterable[NDArray[Any] | pd.Series]) -> Hashes:
    """One hash a row, whatever the order of the columns. Give numbers as floats, not as text."""
    hashes = []
    for column in columns:
        values = np.asarray(column)
        if values.dtype.kind == "f":
            values = np.where(np.isnan(values), np.inf, values + 0.0).astype(np.float64)
        hashes.append(_mixed(pd.util.hash_array(values) + np.uint64(1)))
    return _mixed(np.sum(hashes, axis=0, dtype=np.uint64))


def fold_of(hashes: Hashes, folds: int) -> NDArray[np.int64]:
    return (hashes % np.uint64(folds)).astype(np.int64)
