"""Result tables for people: beside their own columns, searched and sorted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightmill.client import Client, Handle
from nightmill.storage.errors import DataError, NotFound
from nightmill.storage.reading.cells import fold
from nightmill.storage.results.columns import STAMP
from nightmill.storage.results.rows import StoredRows
from nightmill.storage.results.values import for_column
from nightmill.tasks.reports import number

MOST_ROWS = 10_000_000  # to search or sort, which holds the table in memory
OFFLINE_ROWS = 20_000
_LABEL_CHARACTERS = 120


@dataclass(frozen=True)
class Page:
    columns: list[str]
    rows: list[list[Any]]
    count: int


def _rows(job: Handle, table: str) -> tuple[StoredRows, bool]:
    """With the input, if it can be matched and is still there."""
    if "source_row" in (plain := job.rows(table)).names:
        try:
            return job.rows(table, with_input=True), True
        except DataError:
            pass
    return plain, False


def _as_text(column: pa.ChunkedArray) -> pa.Array:
    if column.type == pa.binary():
        return pa.repeat("", len(column))
    return for_column(column.combine_chunks(), "text").fill_null("")


class View:
    def __init__(self, job: Handle, table: str) -> None:
        self._stored, self.has_input = _rows(job, table)
        self._lock, self._found = Lock(), lru_cache(maxsize=4)(self._find)

    def _arranged(self, rows: pa.Table) -> pa.Table:
        """The row's own name, then the answer, then the rest."""
        rows = rows.select(range(rows.num_columns - len(STAMP[:3])))
        own = rows.num_columns - len(self._stored.names)
        results = [n for n in rows.column_names[own:] if not self.has_input or n != "record_id"]
        return rows.select([*rows.column_names[: min(own, 1)], *results, *rows.column_names[1:own]])

    @cached_property
    def _whole(self) -> pa.Table:
        if self._stored.count > MOST_ROWS:
            raise DataError(f"Over {MOST_ROWS:,} rows cannot be searched here. Download the table.")
        return self._arranged(self._stored.read()).combine_chunks()

    @cached_property
    def _text(self) -> pa.Array:
        joined = pc.binary_join_element_wise(*map(_as_text, self._whole.columns), "\t")
        return pc.utf8_lower(pc.utf8_normalize(joined, "NFKC"))

    def _find(self, search: str, sort: str, descending: bool) -> Any:
        places = np.arange(len(self._whole))
        for word in fold(re.sub(r"(?<=\d),(?=\d{3})", "", search)).split():
            places = places[pc.match_substring(self._text.take(places), word).to_numpy(False)]
        if not sort:
            return places
        if sort not in self._whole.column_names:
            raise NotFound(f"The table has no column '{sort}'.")
        keys = self._whole[sort].combine_chunks().take(places)
        order = "descending" if descending else "ascending"
        return places[pc.array_sort_indices(getattr(keys, "storage", keys), order).to_numpy()]

    def page(
        self, offset: int, limit: int, search: str = "", sort: str = "", descending: bool = False
    ) -> Page:
        if search.strip() or sort:
            with self._lock:
                places = self._found(search, sort, descending)
            rows, count = self._whole.take(places[offset : offset + limit]), len(places)
        else:
            rows, count = self._arranged(self._stored.read(offset, limit)), self._stored.count
        cells = zip(*(column.to_pylist() for column in rows.columns), strict=True)
        return Page(rows.column_names, list(map(list, cells)), count)


@lru_cache(maxsize=2)
def view(client: Client, job_id: str, table: str) -> View:
    """A job's rows never change, so the last two tables that people looked at are kept."""
    return View(client.job(job_id), table)


def look_ups(job: Handle, tables: dict[str, int]) -> Iterator[dict[str, Any]]:
    """For the offline report: a search box over each table's first rows."""
    for table, count in tables.items():
        page = View(job, table).page(0, OFFLINE_ROWS)
        record = page.columns.index("source_row") if "source_row" in page.columns else None
        entries = []
        for _, some in groupby(page.rows, lambda row: id(row) if record is None else row[record]):  # noqa: B023
            first, *_ = rows = list(some)
            shared = [one for at, one in enumerate(first) if all(row[at] == one for row in rows)]
            words = [number(shared[0]), *(one for one in shared[1:] if isinstance(one, str))]
            label = " · ".join(filter(None, words))[:_LABEL_CHARACTERS]
            entries.append([label, [list(map(number, row)) for row in rows]])
        cut = (
            f"This file holds the first {OFFLINE_ROWS:,} of {count:,} rows. The dashboard has all."
        )
        yield {"kind": "Lookup", "title": f"Look up a row of {table}", "columns": page.columns} | {
            "entries": entries,
            "note": cut if count > OFFLINE_ROWS else "",
        }
