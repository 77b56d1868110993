"""A job's results beside the input rows that they answer."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from nightmill.storage import history
from nightmill.storage.artifacts import Artifacts
from nightmill.storage.database import Database
from nightmill.storage.errors import DataError, NotFound
from nightmill.storage.reading.sheet import Sheet, read
from nightmill.storage.reading.source import Shaping, Table
from nightmill.storage.results.rows import StoredRows

# Not 007, and no more digits than a spreadsheet keeps.
_WHOLE = r"^(0|-?[1-9]\d{0,14})?$"
_DECIMAL = r"^(-?(0|[1-9]\d{0,8})(\.\d{1,6})?)?$"


class RowsWithInput(StoredRows):
    """The user's columns come first and keep their names."""

    def __init__(self, db: Database, artifacts: Artifacts, job_id: str, table: str) -> None:
        super().__init__(db, job_id, table)
        with db.read() as connection:
            stored = history.input_of(connection, job_id)
        if not stored or "source_row" not in self.names:
            raise DataError(f"This run's {table} has no source_row by which to match the input.")
        whole = replace(TypeAdapter(Table).validate_python(stored), shaping=Shaping())
        try:
            sheet = read(artifacts, whole)
        except NotFound:
            raise NotFound(f"The copy of job {job_id}'s input has been removed by gc.") from None
        cells = pa.table([_as_typed(column) for column in sheet.cells.columns], sheet.columns)
        self._sheet = replace(sheet, cells=cells.combine_chunks())

    def batches(self, offset: int = 0, limit: int | None = None) -> Iterator[pa.Table]:
        return _beside(self._sheet, super().batches(offset, limit))


def _beside(sheet: Sheet, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    cells, places = sheet.cells, pd.Index(sheet.files << 40 | sheet.lines)
    for batch in batches:
        wanted = batch["source_row"].to_numpy().astype(np.int64)
        if "source_file" in batch.column_names:
            files = pc.index_in(batch["source_file"], pa.array(sheet.origin.files))
            wanted |= files.to_numpy().astype(np.int64) << 40
        if ((rows := places.get_indexer(wanted)) < 0).any():
            raise DataError("This table's source_row names a row that the input does not have.")
        names = [f"{n} (result)" if n in sheet.columns else n for n in batch.column_names]
        yield pa.table([*cells.take(rows).columns, *batch.columns], [*sheet.columns, *names])


def _as_typed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    for pattern, kind in ((_WHOLE, pa.int64()), (_DECIMAL, pa.float64())):
        if pc.all(pc.match_substring_regex(column, pattern)).as_py():
            return pc.if_else(pc.equal(column, ""), None, column).cast(kind)
    return column
