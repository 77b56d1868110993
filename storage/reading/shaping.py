"""`--where` and `--join`, applied to a table's cells batch by batch."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from nightmill.storage.errors import DataError
from nightmill.storage.reading import dates, numbers
from nightmill.storage.reading.cells import items, spelling
from nightmill.storage.reading.source import Condition, joined_names

if TYPE_CHECKING:
    from nightmill.storage.reading.sheet import Sheet

_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}


def matching(sheet: "Sheet", conditions: Sequence[str]) -> NDArray[np.bool_]:
    """Several = on one column mean any of them. All other conditions must hold together."""
    quiet, kept = sheet.uncounted(), np.ones(len(sheet), bool)
    either: dict[str, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(len(sheet), bool))
    for one in map(Condition.of, conditions):
        if one.sign == "=":
            either[quiet.column(one.column)] |= _is_or_lists(quiet, one)
        else:
            kept &= ~_is_or_lists(quiet, one) if one.sign == "!=" else _compared(quiet, one)
    return np.logical_and.reduce([kept, *either.values()])  # type: ignore[no-any-return]


def _is_or_lists(sheet: "Sheet", condition: Condition) -> NDArray[np.bool_]:
    wanted = spelling(condition.value)

    def fits(cell: str) -> bool:
        is_number = numbers.split_number(cell)  # whose commas separate nothing
        return wanted in map(
            spelling,
            [cell] if is_number or dates.readings(cell) else [cell, *items(cell, of_names=True)],
        )

    return sheet.each(condition.column, fits, bool)


def _compared(sheet: "Sheet", condition: Condition) -> NDArray[np.bool_]:
    """A blank cell meets no comparison."""
    name, compare = sheet.column(condition.column), _COMPARISONS[condition.sign]
    moments = set(dates.readings(condition.value).values())
    number = numbers.split_number(condition.value)
    if len(moments) == 1 and (number is None or sheet.role(name) == "date"):
        moment = np.datetime64(moments.pop())
        cells = sheet.dates(name)
        if ":" not in condition.value:  # a day takes in all its times
            cells = cells.astype("datetime64[D]")
        return np.asarray(compare(cells, moment))
    if number is None:
        raise DataError(f"--where {condition}: write a number, or a date as 2026-01-31.")
    limit = numbers.value(number, ".", numbers.header_multiplier(name))
    return np.asarray(compare(sheet.numbers(name), limit))


class LookUp:
    """A table whose columns are added to the rows that have its key."""

    def __init__(self, sheet: "Sheet", key: str) -> None:
        self._file, self._key = sheet.origin.files[0], sheet.column(key)
        keys = sheet.each(self._key, spelling, object)
        sheet, keys = sheet.take(keys != ""), keys[keys != ""]
        self._keys = pd.Index(keys)
        problem = "is on an earlier row too. A table to join needs each key once."
        sheet.refuse_any(self._keys.duplicated(), self._key, problem)
        cells = sheet.cells.drop_columns([self._key])
        blank = pa.table([pa.array([""])] * cells.num_columns, cells.column_names)
        self._cells = pa.concat_tables([cells, blank]).combine_chunks()
        self.matches = 0

    def row(self, key: str) -> dict[str, str]:
        """Blanks where there is no such key."""
        (at,) = self._keys.get_indexer([spelling(key)])
        return dict(self._cells.slice(at if at >= 0 else len(self._keys), 1).to_pylist()[0])

    def added_to(self, sheet: "Sheet", by: str) -> pa.Table:
        rows, cells = sheet.distinct(by)
        found = self._keys.get_indexer([spelling(cell) for cell in cells])[rows]
        self.matches += int((found >= 0).sum())
        sheet.reading.count_cells(sheet.column(by), f"not in {self._file}", int((found < 0).sum()))
        added = self._cells.take(np.where(found < 0, len(self._keys), found))
        names = joined_names(sheet.columns, added.column_names, self._file)
        return pa.table([*sheet.cells.columns, *added.columns], names)
