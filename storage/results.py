"""Result tables: loading a job's rows in bulk, and reading them back."""

from __future__ import annotations

import io
import json
import re
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import chain
from typing import TYPE_CHECKING, Any

from nightmill.storage.database import Row, Session
from nightmill.storage.errors import DataError, NotFound, near_match

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_STAMP = ("job_id", "name", "as_of", "row_number")
_SQL_TYPES = {"bool": "BOOLEAN", "int": "BIGINT", "uint": "BIGINT"}
_SQL_TYPES |= dict.fromkeys(("float", "double"), "DOUBLE PRECISION")
_ROWS_PER_INSERT = 200
_ROWS_PER_BATCH = 100_000
# Their latest rows are kept for each cycle, not only for each name.
BY_CYCLE = ("slot_prices", "slot_awards", "slot_bids")


def latest_view(table: str) -> str:
    by_cycle = table in BY_CYCLE
    return f"""
        CREATE VIEW latest_{table} AS
        SELECT t.* FROM outputs o
        JOIN "{table}" t ON t.job_id = o.job_id {"AND t.cycle = o.cycle" if by_cycle else ""}
        WHERE o.table_name = '{table}' AND NOT EXISTS (
            SELECT 1 FROM outputs newer
            WHERE newer.table_name = o.table_name AND newer.name = o.name
              AND newer.cycle = o.cycle AND newer.as_of >= o.as_of
              AND (newer.as_of > o.as_of OR newer.id > o.id))"""


def load(session: Session, job: Row, table: str, parts: Iterable[pa.Table], cycle: str) -> None:
    """Writes a job's rows, creating the table if it belongs to one of the user's own jobs."""
    counts: Counter[str] = Counter()
    columns: list[str] = []
    for part in parts:
        if not columns:
            columns = part.column_names
            _ensure_table(session, table, part.schema)
        for start in range(0, len(part), _ROWS_PER_BATCH):
            batch = part.slice(start, _ROWS_PER_BATCH).select(columns)
            _insert(session, job, table, batch, first_row=counts.total() + 1)
            is_by_cycle = table in BY_CYCLE
            counts.update(batch["cycle"].to_pylist() if is_by_cycle else {"": len(batch)})
    if not columns:
        return
    if not counts:
        # An auction with no winner still replaces the earlier awards of its cycle.
        counts[cycle if table in BY_CYCLE else ""] = 0
    session.run_many(
        """INSERT INTO outputs (job_id, table_name, name, cycle, as_of, row_count, column_names)
           VALUES (:job, :table, :name, :cycle, :as_of, :count, :columns)""",
        [
            {"job": job.id, "table": table, "name": job.name, "as_of": job.as_of}
            | {"cycle": label, "count": count, "columns": json.dumps(columns)}
            for label, count in counts.items()
        ],
    )


def _quoted(names: Iterable[str]) -> str:
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def _insert(session: Session, job: Row, table: str, batch: pa.Table, first_row: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    as_of = datetime.fromtimestamp(job.as_of, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    stamp = {"job_id": job.id, "name": job.name, "as_of": as_of}
    batch = batch.append_column("row_number", pa.array(np.arange(len(batch)) + first_row))
    target = f'"{table}" ({_quoted([*batch.column_names, *stamp])})'
    if session.is_sqlite:
        # Many rows a statement, with the stamp bound once, halve the time of `executemany`.
        width = batch.num_columns
        cells = list(chain.from_iterable(zip(*map(_cells, batch.columns), strict=True)))
        step = min(_ROWS_PER_INSERT, 30_000 // width) * width
        row = f"({', '.join('?' * width)})"
        for start in range(0, len(cells), step):
            some = cells[start : start + step]
            values = ", ".join([row] * (len(some) // width))
            sql = f"INSERT INTO {target} SELECT *, ?, ?, ? FROM (VALUES {values})"
            session.cursor.execute(sql, [*stamp.values(), *some])
    else:
        for column, value in stamp.items():
            batch = batch.append_column(column, pa.repeat(value, len(batch)))
        text = io.BytesIO()
        pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
        with session.cursor.copy(f"COPY {target} FROM STDIN (FORMAT csv)") as copy:
            copy.write(text.getbuffer())


def _cells(column: pa.ChunkedArray) -> Any:
    import pyarrow as pa

    if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
        column = column.cast(pa.string())
    return column.to_pylist() if column.null_count else column.to_numpy().tolist()


def _ensure_table(session: Session, table: str, fields: pa.Schema) -> None:
    """Creates a table of the user's own, shaped like the families', or adds its new columns."""
    present = session.columns_of(table)
    is_taken = present and "row_number" not in present
    if is_taken or not re.fullmatch(r"(?!latest_|nightmill_)[a-z][a-z0-9_]{0,49}", table):
        raise DataError(f"'{table}' cannot name a result table. Use a-z, 0-9 and _ in a new name.")
    if taken := set(_STAMP) & {name.lower() for name in fields.names}:
        raise DataError(f"Rename the column '{taken.pop()}' of {table}: every table has its own.")
    if set(fields.names) <= set(present):
        return
    if not session.is_sqlite:
        session.all("SELECT pg_advisory_xact_lock(hashtext(:table))", table=table)
    session.run(f"DROP VIEW IF EXISTS latest_{table}")
    session.run(
        f"""CREATE TABLE IF NOT EXISTS "{table}" (job_id TEXT NOT NULL, name TEXT NOT NULL,
                as_of TIMESTAMP WITH TIME ZONE NOT NULL, row_number INTEGER NOT NULL,
                PRIMARY KEY (job_id, row_number))"""
    )
    present = session.columns_of(table)
    for field in fields:
        if field.name not in present:
            kind = _SQL_TYPES.get(str(field.type).rstrip("0123456789"), "TEXT")
            session.cursor.execute(f'ALTER TABLE "{table}" ADD {_quoted([field.name])} {kind}')
    session.run(latest_view(table))


def read(
    session: Session, job_id: str, table: str, offset: int = 0, limit: int = 2**30
) -> pd.DataFrame:
    """A job's rows in the order written, with `job_id`, `name` and `as_of`."""
    import pandas as pd

    query = "SELECT table_name, column_names FROM outputs WHERE job_id = :id"
    tables = {name: json.loads(columns) for name, columns in session.all(query, id=job_id)}
    if table not in tables:
        raise NotFound(f"Job {job_id} has no table '{table}'. {near_match(table, tables)}")
    (job,) = session.all("SELECT name, as_of FROM jobs WHERE id = :id", id=job_id)
    columns, mark = _quoted(tables[table]), "?"
    if not session.is_sqlite:  # not through `run`, for which a colon in a name would be a value
        columns, mark = columns.replace("%", "%%"), "%s"
    session.cursor.execute(
        f"""SELECT {columns} FROM "{table}" WHERE job_id = {mark}
            AND row_number BETWEEN {mark} AND {mark} ORDER BY row_number""",
        (job_id, offset + 1, offset + limit),
    )
    frame = pd.DataFrame(session.cursor.fetchall(), columns=tables[table])
    return frame.assign(job_id=job_id, name=job.name, as_of=datetime.fromtimestamp(job.as_of, UTC))


def earlier(session: Session, table: str, name: str, until: float) -> list[Row]:
    """The outputs that jobs of a name wrote to a table up to a time, newest first."""
    return list(
        session.all(
            """SELECT job_id, cycle, as_of, row_count FROM outputs
               WHERE table_name = :table AND name = :name AND as_of <= :until
               ORDER BY as_of DESC, id DESC""",
            table=table,
            name=name,
            until=until,
        )
    )
