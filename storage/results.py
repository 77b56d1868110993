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

import sqlalchemy as sa

from nightmill.storage import schema
from nightmill.storage.database import Row, Session
from nightmill.storage.errors import DataError, NotFound, near_match

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_STAMP = ("job_id", "name", "as_of", "row_number")
_ROWS_PER_INSERT = 200
_ROWS_PER_BATCH = 100_000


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
            is_by_cycle = table in schema.BY_CYCLE
            counts.update(batch["cycle"].to_pylist() if is_by_cycle else {"": len(batch)})
    if not counts:
        # An auction with no winner still replaces the earlier awards of its cycle.
        counts[cycle if table in schema.BY_CYCLE else ""] = 0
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
    import pyarrow as pa

    known = schema.metadata.tables.get(table)
    if known is not None and known.info.get("result"):
        return
    if known is not None or not re.fullmatch(r"(?!latest_|nightmill_)[a-z][a-z0-9_]{0,49}", table):
        raise DataError(f"'{table}' cannot name a result table. Use a-z, 0-9 and _ in a new name.")
    if taken := set(_STAMP) & {name.lower() for name in fields.names}:
        raise DataError(f"Rename the column '{taken.pop()}' of {table}: every table has its own.")
    kinds: list[tuple[Any, Any]] = [
        (pa.types.is_boolean, sa.Boolean()),
        (pa.types.is_integer, sa.BigInteger()),
        (pa.types.is_floating, sa.Double()),
    ]
    columns = {
        field.name: next((kind for fits, kind in kinds if fits(field.type)), sa.Text())
        for field in fields
    }
    if not session.is_sqlite:
        session.all("SELECT pg_advisory_xact_lock(hashtext(:table))", table=table)
    connection = session.connection
    if not sa.inspect(connection).has_table(table):
        schema.result_table(table, sa.MetaData(), **columns).create(connection)
        session.run(schema.latest_view(table))
        return
    present = {column["name"] for column in sa.inspect(connection).get_columns(table)}
    if added := [name for name in columns if name not in present]:
        session.run(f"DROP VIEW latest_{table}")
        for name in added:
            definition = sa.schema.CreateColumn(sa.Column(name, columns[name])).compile(connection)
            connection.exec_driver_sql(f'ALTER TABLE "{table}" ADD COLUMN {definition}')
        session.run(schema.latest_view(table))


def read(
    session: Session, job_id: str, table: str, offset: int = 0, limit: int = 2**30
) -> pd.DataFrame:
    """A job's rows in the order written, with `job_id`, `name` and `as_of`."""
    import pandas as pd

    query = "SELECT table_name, column_names FROM outputs WHERE job_id = :id"
    tables = {name: json.loads(columns) for name, columns in session.all(query, id=job_id)}
    if table not in tables:
        raise NotFound(f"Job {job_id} has no table '{table}'. {near_match(table, tables)}")
    stored = sa.table(table, *map(sa.column, [*tables[table], *_STAMP]))
    rows = sa.select(*(stored.c[column] for column in tables[table])).where(
        stored.c.job_id == job_id, stored.c.row_number.between(offset + 1, offset + limit)
    )
    frame = pd.read_sql(rows.order_by(stored.c.row_number), session.connection)
    (job,) = session.all("SELECT name, as_of FROM jobs WHERE id = :id", id=job_id)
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
