"""Columns that give the target away, and so would not be known when it is to be predicted."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.storage.errors import DataError
from nightmill.storage.reading.cells import is_missing, spelling
from nightmill.storage.reading.sheet import Sheet
from nightmill.tasks.engine.context import log

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]

_MOST_ROWS = 50_000
_FEWEST = 30  # rows, or pairs of rows, that a finding rests on
_MOST_CLASSES = 10
_MOST_PAIRS = 300
_MOST_TERMS = 60  # columns that are tried against each other
# What is left of the target without the column. Ratios are in logs.
_REMAINDERS = {
    "a share taken off": lambda y, x: np.log(y / (1 - x / np.where(np.nanmax(x) > 1, 100, 1))),
    "a difference": lambda y, x: y + x,
    "a part": lambda y, x: y - x,
    "a ratio": lambda y, x: np.log(y / x),
    "an inverse ratio": lambda y, x: np.log(y * x),
}


def without_leaks(
    sheet: Sheet, target: str, values: NDArray[np.generic], columns: Sequence[str]
) -> list[str]:
    """The columns to learn from. The sheet's `reading` names the others, which `--keep` keeps.

    `values` is the target as it will be learnt: numbers, or classes of any type.
    """
    known = np.flatnonzero(pd.notna(values))
    rows = np.sort(np.random.default_rng(0).permutation(known)[:_MOST_ROWS])
    sample, values = sheet.uncounted().take(rows), values[rows]
    read = {name: _read(sample, name) for name in columns}
    classes, names = pd.factorize(values)
    if len(names) <= _MOST_CLASSES or values.dtype.kind not in "fiu":
        commonest = np.argsort(-np.bincount(classes))[:_MOST_CLASSES]
        found = {name: _tells_class(*read[name], classes, commonest) for name in columns}
    else:
        found = dict(_tell_amount(read, values.astype(float)))
    insisted = set(map(sheet.find, sheet.origin.shaping.keep))
    leaks = {n: why for n in columns if (why := found.get(n)) and sheet.column(n) not in insisted}
    for name, why in leaks.items():
        sheet.reading.leaks[name] = f"gives '{target}' away: {why}"
        sheet.reading.columns[name] = f"unused: gives '{target}' away"
        log(f"'{name}' is left out, as it {sheet.reading.leaks[name]}.", "warning")
    if leaks and len(leaks) == len(columns):
        raise DataError(
            f"Every column gives '{target}' away: {', '.join(leaks)}. If they are known "
            "beforehand, name them with --keep."
        )
    return [name for name in columns if name not in leaks]


def _read(sheet: Sheet, name: str) -> tuple[Codes, Floats | None]:
    """Each row's group, -1 for a blank, and its amount if the column has amounts."""
    if (role := sheet.role(name)) in ("number", "date"):
        try:
            amounts = sheet.quantities(name, role)
            return pd.factorize(amounts)[0], amounts
        except DataError:  # which is for the job to raise, if it reads the column so
            pass
    cells = sheet.each(name, lambda cell: None if is_missing(cell) else spelling(cell), object)
    return pd.factorize(cells)[0], None


def _tells_class(groups: Codes, amounts: Floats | None, classes: Codes, tried: Codes) -> str | None:
    # Rare values are one group: an order's id tells of a sale by being there at all.
    groups = np.where((np.bincount(groups + 1)[groups + 1] < 5) & (groups >= 0), 0, groups + 2)
    sizes, areas = np.bincount(groups), []
    for one in tried:
        is_one = classes == one
        if min(is_one.sum(), (~is_one).sum()) < _FEWEST / 3:
            continue
        hits = np.bincount(groups, is_one)
        half, rates = np.random.default_rng(0).random(len(groups)) < 0.5, np.empty(len(groups))
        for side in (half, ~half):  # each half is scored by the other's rates
            seen = [np.bincount(groups[~side], w, len(sizes)) for w in (is_one[~side], None)]
            rates[side] = ((seen[0] + is_one.mean()) / (seen[1] + 1))[groups[side]]
        by_size = 0 if amounts is None else abs(_area_under_curve(amounts, is_one) - 0.5) + 0.5
        areas.append(max(_area_under_curve(rates, is_one), by_size))
        # As a sale implies a click: one value, all of whose many rows are of a class that is rare.
        sure = hits[hits == sizes].max(initial=0)
        is_flag = np.count_nonzero(sizes) <= 3 and len(tried) == 2 and is_one.mean() < 0.3
        if is_flag and sure >= max(_FEWEST, hits.sum() / 10):
            return "one of its values always has the same answer"
    return "it tells the answer almost without error" if areas and min(areas) > 0.99 else None


def _area_under_curve(scores: Floats, is_one: NDArray[np.bool_]) -> float:
    ranks, ones = pd.Series(scores).rank(na_option="top").to_numpy(), is_one.sum()
    return float((ranks[is_one].mean() - (ones + 1) / 2) / (len(ranks) - ones))


def _tell_amount(
    read: Mapping[str, tuple[Codes, Floats | None]], target: Floats
) -> Iterator[tuple[str, str]]:
    order, left = np.argsort(target), dict(read)
    for name, (groups, amounts) in read.items():
        steps, count = np.diff(groups[order][groups[order] >= 0]), groups.max() + 1
        if len(steps) < _FEWEST:
            continue
        if 1 < count < len(steps) / 20 and np.count_nonzero(steps) < 2 * count:
            yield name, "its values are bands of it"
        elif amounts is not None and count > 20 and abs(_rank_correlation(amounts, target)) > 0.995:
            yield name, "it rises and falls with it"
        else:
            continue
        del left[name]
    terms = sorted(left, key=lambda name: -left[name][0].max())[:_MOST_TERMS]
    neighbours = {name: _neighbours(*left[name], target) for name in terms}
    columns = {n: x for n in terms if (x := left[n][1]) is not None and left[n][0].max() >= 5}
    for form in _REMAINDERS:
        for name, amounts in columns.items():
            others = {other: pairs for other, pairs in neighbours.items() if other != name}
            if name in neighbours and (base := _completed_by(others, amounts, target, form)):
                # Two columns give the target together. The one computed from it has more values,
                # or else smaller ones.
                if (
                    form != "a share taken off"
                    and base in columns
                    and left[base][0].max() > 0.8 * left[name][0].max()
                    and np.nanmedian(abs(columns[base])) < np.nanmedian(abs(amounts))
                ):
                    name, base = base, name
                yield name, f"it can be worked out from this and '{base}'"
                del neighbours[name]


def _rank_correlation(one: Floats, other: Floats) -> float:
    return float(pd.DataFrame({"one": one, "other": other}).corr("spearman").to_numpy()[0, 1])


def _neighbours(groups: Codes, amounts: Floats | None, target: Floats) -> NDArray[np.intp]:
    """Pairs of rows that are alike in a column, and differ in the target."""
    order = np.argsort(groups if amounts is None else amounts, kind="stable")
    first, second = order[:-1], order[1:]
    is_pair = (target[first] != target[second]) & (groups[first] >= 0) & (groups[second] >= 0)
    is_pair &= (groups[first] == groups[second]) | (amounts is not None)
    return np.stack([first, second])[:, is_pair][:, :: 1 + is_pair.sum() // _MOST_PAIRS]


def _completed_by(
    others: Mapping[str, NDArray[np.intp]], amounts: Floats, target: Floats, form: str
) -> str | None:
    """Another column, among whose like rows this one accounts for all of the target."""
    with np.errstate(all="ignore"):
        step = np.nanmin(np.diff(np.unique(amounts)))
        remainder = _REMAINDERS[form](target, amounts)
        rounding = abs(_REMAINDERS[form](target, amounts - step) - remainder)
        whole = target if form in ("a difference", "a part") else np.log(target)
        for other, (first, second) in others.items():
            apart = abs(whole[first] - whole[second])
            left = abs(remainder[first] - remainder[second]) / apart
            slack = (rounding[first] + rounding[second]) / 2 / apart
            left, slack = (one[np.isfinite(left + slack)] for one in (left, slack))
            if len(left) < _FEWEST:
                continue
            is_rounded = np.median(slack) < 0.5 and (left <= slack).mean() > 0.95
            if is_rounded or (left < 0.05).mean() > 0.7:
                return other
    return None
