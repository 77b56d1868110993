"""Turns a log's columns into fields of small integer codes. Fitted on training rows only."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill import Artifact, Artifacts, Sheet
from nightmill import cells as cell_rules
from nightmill.tasks.ctr.columns import clock_hours, items, seconds
from nightmill.tasks.ctr.records import Columns, Kind
from nightmill.tasks.learning.features import UNKNOWN, vocabulary, word_counts

Codes = NDArray[np.int32]
Times = dict[str, NDArray[np.float64]]
Form = Literal["category", "list", "text", "number", "date", "hour", "weekday", "clock"]
NOTHING = 1  # fills the slots that a short list leaves over
MAX_SLOTS = 12
_DAY = 86_400
_USES = {
    "clock": "hour",
    "number": "number, in buckets",
    "date": "date, in buckets",
    "list": "several values",
}


@dataclass(frozen=True)
class Limits:
    min_count: int
    most_values: int
    buckets: int
    most_unbucketed: int  # a number column of so few values keeps them apart
    for_people: bool = False  # no free text, and not both a column's buckets and its values


@dataclass(frozen=True)
class Field:
    """Code 0 is a rare or unseen value or a missing number; values and buckets count from 1."""

    column: str
    form: Form
    values: list[str] = field(default_factory=list)
    edges: list[float] = field(default_factory=list)  # each bucket's least value
    slots: int = 1

    @property
    def size(self) -> int:
        return 1 + len(self.values) + len(self.edges)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {value: code for code, value in enumerate(self.values, 1)}

    @cached_property
    def _bounds(self) -> NDArray[np.float64]:
        return np.array([-np.inf, *self.edges[1:]])

    def _words(self, cell: str) -> list[str]:
        if self.form == "category":
            return [cell_rules.spelling(cell)]
        return cell_rules.tokens(cell) if self.form == "text" else items(cell)

    def quantities(self, sheet: Sheet, read: Times | None = None) -> NDArray[np.float64]:
        """`read` keeps a time column that the hour has read for the weekday."""
        if self.form == "number":
            return sheet.numbers(self.column, strict=False)
        if self.form == "clock":
            return clock_hours(sheet, self.column)
        read = {} if read is None else read
        if self.column not in read:
            read[self.column] = seconds(sheet, self.column)
        times = read[self.column]
        if self.form == "hour":
            return times % _DAY // 3600
        return (times // _DAY + 3) % 7 if self.form == "weekday" else times  # 0 is Monday

    def counts(self, sheet: Sheet) -> Counter[str]:
        return word_counts(sheet, self.column, self._words)

    def encode(self, sheet: Sheet, read: Times | None = None) -> NDArray[Any]:
        """(row, slot)"""
        if self.edges:
            values = self.quantities(sheet, read)
            buckets = self._bounds.searchsorted(values, "right")
            return np.where(np.isnan(values), UNKNOWN, buckets)[:, None]
        rows, cells = sheet.distinct(self.column)
        code_of = self._codes.get
        if self.form == "category":
            codes = np.array(
                [code_of(cell_rules.spelling(cell), UNKNOWN) for cell in cells], np.int32
            )[rows]
            unseen = len(codes) - int(np.count_nonzero(codes))
            sheet.reading.count_cells(self.column, "rare or unseen", unseen)
            return codes[:, None]
        lists = [sorted({code_of(word, UNKNOWN) for word in self._words(cell)}) for cell in cells]
        too_long = int(np.array([len(one) > self.slots for one in lists])[rows].sum())
        sheet.reading.count_cells(self.column, f"cut to {self.slots} values", too_long)
        padding = [NOTHING] * self.slots
        return np.array([(one[-self.slots :] + padding)[: self.slots] for one in lists])[rows]

    def extended(self, sheet: Sheet, limits: Limits) -> "Field":
        """With the values that have become common enough, after those that it has."""
        if self.edges:
            return self
        new = {word: n for word, n in self.counts(sheet).items() if word not in self._codes}
        room = max(limits.most_values - len(self.values), 0)
        return replace(self, values=self.values + vocabulary(new, limits.min_count, room))


def encode(fields: list[Field], sheet: Sheet) -> Codes:
    """(row, slot)"""
    read: Times = {}
    return np.concatenate([one.encode(sheet, read) for one in fields], axis=1, dtype=np.int32)


def save(fields: list[Field], store: Artifacts) -> Artifact:
    return store.put_json([[f.column, f.form, f.values, f.edges, f.slots] for f in fields])


@lru_cache(maxsize=2)
def load(fields: Artifact, store: Artifacts) -> list[Field]:
    return [Field(*one) for one in store.get_json(fields)]


def _bucketed(blank: Field, known: NDArray[np.float64], limits: Limits) -> Field:
    edges, buckets = np.unique(known), limits.buckets
    if len(edges) > limits.most_unbucketed:
        edges = np.unique(np.quantile(known, np.arange(buckets) / buckets, method="lower"))
        if len(edges) == 1:  # nearly all are the least value, such as 0
            edges = np.append(edges, known[known > edges[0]].min())
    return replace(blank, edges=edges.tolist() or [0.0])


def _are_codes(known: NDArray[np.float64]) -> bool:
    """Neighbouring amounts are about equally common. Neighbouring codes are not."""
    counts = np.unique(known, return_counts=True)[1]
    pairs = counts[1:] + counts[:-1]
    gaps = (np.abs(np.diff(counts)) / pairs)[pairs >= 20]
    return len(gaps) >= 10 and gaps.mean() > 0.4


def _candidates(sheet: Sheet, name: str, kind: Kind, limits: Limits) -> Iterator[Field]:
    if kind == "category":
        yield Field(name, kind).extended(sheet, limits)
    elif kind == "list" or kind == "text":
        blank = Field(name, kind, [""])
        longest = max(len(blank._words(cell)) for cell in sheet.distinct(name)[1])
        yield replace(blank, slots=min(max(longest, 1), MAX_SLOTS)).extended(sheet, limits)
    elif kind == "clock":
        yield Field(name, kind, edges=list(range(24)))
    elif kind == "time":
        yield Field(name, "hour", edges=list(range(24)))
        times = seconds(sheet, name)
        if np.fmax.reduce(times) - np.fmin.reduce(times) >= 6 * _DAY:
            yield Field(name, "weekday", edges=list(range(7)))
    else:
        values = Field(name, kind).quantities(sheet)
        known = values[~np.isnan(values)]
        is_whole = kind == "number" and bool((known % 1 == 0).all())
        if is_whole and len(known) > 20 and (np.diff(known) > 0).all():
            return  # a row counter
        are_codes = is_whole and len(np.unique(known)) > limits.most_unbucketed
        are_codes = are_codes and _are_codes(known)
        if not (are_codes and limits.for_people):
            yield _bucketed(Field(name, kind), known, limits)
        if are_codes:
            yield Field(name, "category").extended(sheet, limits)


def fit(sheet: Sheet, log: Columns, limits: Limits) -> tuple[list[Field], dict[str, str]]:
    """The fields that tell rows apart, and how each column was used."""
    fields: list[Field] = []
    uses = {name: f"left out: {why}" for name, why in log.unused.items()}
    first_with: dict[int, str] = {}  # the way that a field groups the rows: its column
    for name, kind in log.kinds.items():
        if name in log.unused:
            continue
        if kind == "text" and limits.for_people:
            uses[name] = "left out: free text"
            continue
        uses[name] = "left out: an id"
        for one in _candidates(sheet, name, kind, limits):
            codes = one.encode(sheet)
            groups = pd.factorize(codes.ravel())[0]
            if one.values and np.count_nonzero(codes) < 0.02 * codes.size:
                continue
            if (codes == codes[0]).all():
                why = "constant" if one.size > 1 else "an id"
            elif (twin := first_with.setdefault(hash(groups.tobytes()), name)) != name:
                why = f"says the same as '{twin}'"
            else:
                fields.append(one)
                continue
            uses[name] = f"left out: {why}"
        if forms := [_USES.get(one.form, one.form) for one in fields if one.column == name]:
            uses[name] = " and ".join(forms)
    return fields, uses
