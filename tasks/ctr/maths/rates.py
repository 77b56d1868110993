"""Boosted trees on the click rate and the count of each value, and of each pair of values.

The trees grow on the first shard. Later shards and updates only add to the counts.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from nightmill.tasks.ctr.maths import trees
from nightmill.tasks.ctr.maths.arrays import Array, Arrays, Floats, Impressions, Ints
from nightmill.tasks.ctr.maths.kernels import leaves
from nightmill.tasks.ctr.records import Shape, Trial
from nightmill.tasks.learning.metrics import log_loss

Counts = Iterable[tuple[Array, Array]]  # by cross: keys, and the impressions and clicks of each

_FOLDS = 10
_PAIRS = 45  # all those of ten columns
_FEW_CODES = 13  # numbers with no more, such as months, pair as categories; trees cross the others
_PAIRED_FIELDS = 16  # only the strongest fields' pairs are ranked, as pairs grow with the square
_RANKING_ROWS = 30_000
_MAX_KEYS = 2_000_000  # of values, and as many of pairs: 64 MB in all. The rarest are forgotten
_SCORING_ROWS = 8192  # bounds the memory of the leaves
_TREES = {"min_data_in_leaf": 30, "lambda_l2": 10, "max_bin": 63}  # rates are noisy inputs
_MIX = np.uint64(0x9E3779B97F4A7C15)


def _keys(codes: Ints, crosses: Array) -> Array:
    """(row, cross). A cross is two slots, or one slot twice."""
    keys: Array = (crosses @ [1 << 16, 1] + 1).astype(np.uint64) * _MIX
    for slots in crosses.T:
        keys = (keys ^ codes[:, slots].astype(np.uint64)) * _MIX
        keys ^= keys >> np.uint64(32)
    return keys


def _each_key(codes: Ints, crosses: Array) -> Iterator[Array]:
    return (_keys(codes, cross[None])[:, 0] for cross in crosses)


def others(
    rows: Impressions, crosses: Array, asked: Array | slice = slice(None)
) -> Iterator[tuple[Array, Array]]:
    """By cross: the impressions and clicks of earlier rows with its value or, with no times, of
    the rows in other folds. A row's own click would teach the trees to trust rates too much."""
    if rows.times is not None:
        blocks = np.unique(np.nan_to_num(rows.times, nan=-np.inf), return_inverse=True)[1]
    elif rows.weights is not None:  # the copies of a counted row share its clicks
        whole = pd.util.hash_pandas_object(pd.DataFrame(rows.codes), index=False)
        blocks = (whole.to_numpy() % _FOLDS).astype(np.int64)
    else:
        blocks = np.arange(len(rows.codes)) % _FOLDS  # a shard is shuffled
    span, totals = int(blocks.max()) + 1, (rows.shown, rows.shown * rows.clicks)
    for keys in _each_key(rows.codes, crosses):
        values = pd.factorize(keys)[0]
        cell = values * span + blocks
        if rows.times is None:
            own, fold = values[asked], cell[asked]
            found = [np.bincount(values, t)[own] - np.bincount(cell, t)[fold] for t in totals]
        else:
            cells, cell = np.unique(cell, return_inverse=True)
            first = cells.searchsorted(np.arange(values.max() + 1) * span)[values[asked]]
            sums = (np.append(0, np.bincount(cell, t).cumsum()) for t in totals)
            found = [before[cell[asked]] - before[first] for before in sums]
        yield found[0], found[1]


def _log_odds(shown: Array, clicks: Array, rate: float, strength: float) -> Array:
    """Above the overall odds, as if the value had also had `strength` average impressions."""
    odds = (clicks + strength * rate) / (np.maximum(shown - clicks, 0) + strength * (1 - rate))
    return np.asarray(np.log(odds * ((1 - rate) / rate)))


def _bytes(shown: Array, clicks: Array, rate: float, strength: float) -> list[Array]:
    """The trees' inputs: log odds from -5 to 5, and counts up to nine million."""
    scaled = 128 + 25 * _log_odds(shown, clicks, rate, strength), 16 * np.log1p(shown)
    return [values.clip(0, 254).astype(np.uint8) for values in scaled]


def _crosses(shape: Shape, rows: Impressions) -> Array:
    """Each field, then the pairs whose rates predict best."""
    slots = (np.cumsum(shape.slots) - shape.slots).tolist()  # a list goes by its first item
    fields = zip(slots, shape.ordered, shape.sizes, strict=True)
    pairable = [slot for slot, is_ordered, size in fields if not is_ordered or size <= _FEW_CODES]
    rows, rate = rows.take(slice(_RANKING_ROWS)), shape.click_rate
    bias, strength = np.log(rate / (1 - rate)), 2 / min(rate, 1 - rate)

    def losses(crosses: list[tuple[int, int]]) -> list[float]:
        found = others(rows, np.array(crosses))
        each = (bias + _log_odds(*counts, rate, strength) for counts in found)
        return [log_loss(logits, rows.clicks, rows.weights) for logits in each]

    singles = [(slot, slot) for slot in slots]
    alone = dict(zip(slots, losses(singles), strict=True))
    pairs = list(combinations(sorted(pairable, key=alone.__getitem__)[:_PAIRED_FIELDS], 2))
    best = [pair for _, pair in sorted(zip(losses(pairs), pairs, strict=True))[:_PAIRS]]
    return np.array(singles + best, np.int64).reshape(-1, 2)


def uncounted(state: Arrays) -> Arrays:
    return state | {
        "keys": np.empty(0, np.uint64),
        "counts": np.empty((0, 2), np.float32),
        "ends": np.zeros(len(state["crosses"]), np.int64),
    }


def _counts_of(state: Arrays) -> Counts:
    return zip(*(np.split(state[n], state["ends"][:-1]) for n in ("keys", "counts")), strict=True)


def _added(state: Arrays, *more: Counts) -> Arrays:
    is_pair = state["crosses"][:, 0] != state["crosses"][:, 1]
    rooms = _MAX_KEYS // np.bincount(is_pair)[is_pair.astype(int)]
    keys, counts = [], []
    for room, *each in zip(rooms, _counts_of(state), *more, strict=True):
        its_keys, totals = map(np.concatenate, zip(*each, strict=True))
        at, distinct = pd.factorize(its_keys)
        sums = np.column_stack([np.bincount(at, one) for one in totals.T])
        kept = (-sums[:, 0]).argsort(kind="stable")[:room] if len(sums) > room else slice(None)
        keys.append(distinct[kept])
        counts.append(sums[kept].astype(np.float32))
    ends = np.cumsum([len(one) for one in keys])
    return state | {"keys": np.concatenate(keys), "counts": np.concatenate(counts), "ends": ends}


def summed(state: Arrays, others: Iterable[Arrays]) -> Arrays:
    """With the counts of other states of the same trees."""
    return _added(state, *map(_counts_of, others))


def grown(
    trial: Trial, shape: Shape, training: Impressions, validation: Impressions | None
) -> "Rates":
    """The trees, with the rows counted."""
    crosses, rate = _crosses(shape, training), np.array([shape.click_rate])
    model = Rates(
        trial, uncounted({"plan": trees.plan_of(shape), "crosses": crosses, "click_rate": rate})
    )
    model.learn(training)
    # The newest rows have the most history, as those to come will.
    order = (
        np.arange(len(training.codes)) if training.times is None else (-training.times).argsort()
    )
    sample = order[: trial.tree_rows]
    columns = [model.bytes_of(*found) for found in others(training, crosses, sample)]
    rows = training.take(sample)
    inputs = model.joined(rows.codes, *np.transpose(columns, (1, 2, 0)))
    held = validation and validation._replace(codes=model.inputs(validation.codes))
    forest, values = trees.grow(trial, rows._replace(codes=inputs), held, [], **_TREES)
    return Rates(trial, model.state() | forest | {"leaf_values": np.array(values, np.float32)})


class Rates:
    def __init__(self, trial: Trial, state: Arrays) -> None:
        self._state, self._plain = dict(state), trees.TreeInputs(state["plan"])
        self._strength, self._has_shares = trial.settings["prior"], trial.settings["shares"]

    @cached_property
    def _table(self) -> tuple[pd.Index, Array]:
        """The keys, and each one's two inputs. Those of an unseen key come last."""
        keys, counts = self._state["keys"], np.vstack([self._state["counts"], np.zeros(2, "f4")])
        return pd.Index(keys), np.array(self.bytes_of(*counts.T))

    def bytes_of(self, shown: Array, clicks: Array) -> list[Array]:
        rate = float(self._state["click_rate"][0])
        return _bytes(shown, clicks, rate, self._strength / min(rate, 1 - rate))

    def inputs(self, codes: Ints) -> Array:
        (index, table), keys = self._table, _keys(codes, self._state["crosses"])
        places = index.get_indexer(keys.ravel()).reshape(keys.shape)
        return self.joined(codes, *table[:, places])

    def joined(self, codes: Ints, odds: Array, counts: Array) -> Array:
        """A share is how small a part a pair is of one of its values: of a user's ads, say."""
        crosses = self._state["crosses"]
        singles = int((crosses[:, 0] == crosses[:, 1]).sum())
        pairs = counts[:, singles:]
        values = (
            counts[:, crosses[:singles, 0].searchsorted(side)] for side in crosses[singles:].T
        )
        shares = [np.maximum(one, pairs) - pairs for one in values] if self._has_shares else []
        return np.ascontiguousarray(np.hstack([self._plain.of(codes), odds, counts, *shares]))

    def learn(self, rows: Impressions) -> None:
        self.__dict__.pop("_table", None)
        totals = np.column_stack([rows.shown, rows.shown * rows.clicks])
        new = ((keys, totals) for keys in _each_key(rows.codes, self._state["crosses"]))
        self._state = _added(self._state, new)

    def logits(self, codes: Ints) -> Floats:
        forest = [self._state[name] for name in ("roots", "nodes", "masks")]
        blocks = np.split(codes, range(_SCORING_ROWS, len(codes), _SCORING_ROWS))
        values = self._state["leaf_values"]
        return np.concatenate([values[leaves(self.inputs(b), *forest)].sum(1) for b in blocks])

    def state(self) -> Arrays:
        return dict(self._state)  # `learn` replaces arrays, and changes none
