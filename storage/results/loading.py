"""Writes a job's rows in bulk, having made the table fit them."""

import io
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa

from nightmill.storage import database, schema
from nightmill.storage.database import Database, driver, is_sqlite
from nightmill.storage.errors import DataError, Unreachable, patiently
from nightmill.storage.formats import EXACT_IN_FLOAT
from nightmill.storage.history import StoredJob
from nightmill.storage.results import columns, values
from nightmill.storage.results.columns import Kind, quoted
from nightmill.storage.results.values import Profile
from nightmill.storage.schema import outputs

_ROWS_PER_INSERT = 200
_ROWS_PER_BATCH = 100_000
_BYTES_IN_MEMORY = 2**26
_READER_SECONDS = 10


class Load:
    """A run's rows for one table. All parts are read and checked before the database is locked."""

    def __init__(
        self,
        table: str,
        parts: Iterable[pa.Table],
        partition_by: str | None = None,
        partition: str | None = None,
        built_in: bool = False,
    ) -> None:
        if not re.fullmatch(r"(?!latest_|nightmill_|sqlite_)[a-z][a-z0-9_]{0,49}", table):
            raise DataError(f"'{table}' cannot name a result table. Use a-z, 0-9 and _.")
        known = schema.metadata.tables.get(table)
        if known is not None and not (built_in and known.info.get("result")):
            raise DataError(f"'{table}' cannot name a result table: nightmill has one of its own.")
        self.table, self._partition_by, self._is_built_in = table, partition_by, built_in
        self._profiles: dict[str, Profile] = {}
        self._counts = Counter({} if partition_by and partition is None else {partition or "": 0})
        self._spool, self._batches = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY), 0  # noqa: SIM115
        for part in parts:
            for start in range(0, max(len(part), 1), _ROWS_PER_BATCH):
                self._take(part.slice(start, _ROWS_PER_BATCH))

    def _take(self, part: pa.Table) -> None:
        batch: dict[str, pa.Array] = {}
        for given, cells in zip(part.column_names, part.columns, strict=True):
            if (name := columns.find(given, self._profiles) or given) in batch:
                raise self._problem(given, f"is named like '{name}'. Rename one of them")
            try:
                batch[name] = values.normalised(cells.combine_chunks())
            except (pa.ArrowException, TypeError, ValueError) as error:
                raise self._problem(name, f"cannot be stored as it is: {error}") from None
            profile = Profile.of(batch[name])
            earlier = self._profiles.get(name, profile)
            if (joined := earlier.joined(profile)) is None:
                raise self._problem(
                    name, f"is {earlier.kind} in one part and {profile.kind} in another"
                )
            self._profiles[name] = joined
        if len(table := pa.table(batch)):
            self._counts.update(self._partitions(table))
            with pa.ipc.new_stream(self._spool, table.schema) as writer:
                writer.write(table)
            self._batches += 1

    def _partitions(self, batch: pa.Table) -> dict[str, int]:
        if not (name := self._partition_by):
            return {"": len(batch)}
        is_label = name in batch.column_names and not batch[name].null_count
        if not is_label or self._profiles[name].kind not in ("text", "integer", "date"):
            raise self._problem(name, "partitions it, so give each row a text, integer or date")
        counts = pc.value_counts(batch[name].cast(pa.string())).to_pylist()
        return {one["values"]: one["counts"] for one in counts}

    def _problem(self, column: str, problem: str) -> DataError:
        return DataError(f"Column '{column}' of the table {self.table} {problem}.")

    def make_room(self, db: Database) -> None:
        """In a short transaction of its own, since changing a table shuts out its readers."""

        def attempt() -> None:
            with db.write() as connection:
                self._fit(connection)

        patiently(attempt, _READER_SECONDS)

    def _fit(self, connection: sa.Connection) -> dict[str, Kind]:
        """Creates the table, or adds and widens columns. Gives the kinds that they then have."""
        table = self.table
        database.lock(connection, table)
        if not (declared := columns.declared(connection, table)):
            kinds = {name: profile.kind for name, profile in self._profiles.items()}
            if self._partition_by:
                kinds.setdefault(self._partition_by, "text")
            with self._changing(connection, "be created"):
                columns.create(connection, table, self._partition_by, kinds)
            return kinds
        if not declared.keys() >= set(columns.STAMP):
            raise DataError(f"'{table}' cannot name a result table: the database has another.")
        before = sa.select(outputs.c.partition_by, outputs.c.built_in).filter_by(table_name=table)
        for partition_by, is_built_in in connection.execute(before.limit(1)).all():
            if is_built_in != self._is_built_in:
                whose = "a built-in job" if is_built_in else "one of your own jobs"
                raise DataError(f"'{table}' cannot name a result table here: {whose} writes it.")
            if partition_by != self._partition_by:
                raise DataError(
                    f"Keep the table {table} partitioned by {partition_by or 'nothing'}."
                )
        present, new, widened = columns.of(connection, table), {}, {}
        for given, profile in self._profiles.items():
            if (name := columns.find(given, present)) is None:
                new[given] = profile.kind
            elif (kind := self._holder(connection, name, present[name], profile)) != present[name]:
                widened[name] = kind
        if widened:
            with self._changing(connection, f"change the type of {quoted(*widened)}"):
                columns.retype(connection, table, widened)
        if new:
            with self._changing(connection, f"take the new column {quoted(*new)}"):
                columns.add(connection, table, self._partition_by, new)
        return present | widened | new

    def _holder(self, connection: sa.Connection, name: str, kind: Kind, run: Profile) -> Kind:
        """The kind of column that holds both the earlier runs' values and this one's."""
        if not run.has_values or run.kind == kind or (self._is_built_in and run.goes_into(kind)):
            return kind
        column = columns.selectable(self.table, [name]).c[name]

        def has_any(condition: sa.ColumnElement[bool]) -> bool:
            return bool(connection.scalar(sa.select(sa.exists().where(condition))))

        if not has_any(column.is_not(None)):
            return run.kind
        if run.goes_into(kind):
            return kind
        low, high = [sa.literal(end * EXACT_IN_FLOAT, sa.BigInteger) for end in (-1, 1)]
        if run.widens(kind) and not (run.kind == "float" and has_any(~column.between(low, high))):
            return run.kind
        raise self._problem(
            name,
            f"holds {kind} values from earlier runs, and no type holds both those and this run's "
            f"{run.kind} values exactly. Give them the same type, or another name",
        )

    @contextmanager
    def _changing(self, connection: sa.Connection, change: str) -> Iterator[None]:
        if not is_sqlite(connection):  # whoever comes to read meanwhile waits behind us
            connection.exec_driver_sql("SET LOCAL lock_timeout = '1s'")
        try:
            yield
        except connection.dialect.loaded_dbapi.Error as error:
            if getattr(error, "sqlstate", "") == "55P03":
                raise Unreachable(
                    f"The table {self.table} cannot {change} while another session is reading "
                    "it. End that query or transaction, which pg_stat_activity shows."
                ) from None
            if database.is_outage(error):
                raise
            raise DataError(f"The table {self.table} cannot {change}: {error}") from None

    def write(self, connection: sa.Connection, job: StoredJob) -> None:
        kinds, first_row = self._fit(connection), 1
        with self._spool:
            self._spool.seek(0)
            for _ in range(self._batches):
                batch = pa.ipc.open_stream(self._spool).read_all()
                names = list(map(partial(columns.find, present=kinds), batch.column_names))
                insert(connection, self.table, kinds, batch.rename_columns(names), job, first_row)
                first_row += len(batch)
        labels = [profile.label for profile in self._profiles.values()]
        output = {
            "job_id": job.id,
            "table_name": self.table,
            "name": job.name,
            "as_of": job.as_of,
            "column_names": json.dumps(list(self._profiles)),
            "column_kinds": None if self._is_built_in else json.dumps(labels),
            "built_in": self._is_built_in,
            "partition_by": self._partition_by,
        }
        counts = (self._counts or {"": 0}).items()
        rows = [output | {"partition": label, "row_count": count} for label, count in counts]
        connection.execute(sa.insert(outputs), rows)


def insert(
    connection: sa.Connection,
    table: str,
    kinds: Mapping[str, Kind],
    batch: pa.Table,
    job: StoredJob,
    first_row: int,
) -> None:
    named = {n: values.for_column(batch[n].combine_chunks(), kinds[n]) for n in batch.column_names}
    named["row_number"] = pa.array(np.arange(len(batch)) + first_row)
    as_of = f"{datetime.fromtimestamp(job.as_of, UTC):%Y-%m-%d %H:%M:%S.%f}"
    if is_sqlite(connection):
        stamp = {"job_id": job.id, "name": job.name, "as_of": as_of}
        _insert_many(driver(connection), table, named, stamp)
        return
    target = f"{quoted(table)} ({quoted(*named, *columns.STAMP[:3])})"
    cells = [_in_hex(one) if one.type == pa.binary() else one for one in named.values()]
    cells += [pa.repeat(value, len(batch)) for value in (job.id, job.name, f"{as_of}+00")]
    options, text = pyarrow.csv.WriteOptions(include_header=False), io.BytesIO()
    pyarrow.csv.write_csv(pa.table(cells, list(map(str, range(len(cells))))), text, options)
    copying = f"COPY {target} FROM STDIN (FORMAT csv)"
    with driver(connection).cursor() as cursor, cursor.copy(copying) as copy:
        copy.write(text.getbuffer())


def _in_hex(column: pa.Array) -> pa.Array:
    return pa.array([None if cell is None else f"\\x{cell.hex()}" for cell in column.to_pylist()])


def _insert_many(sqlite: Any, table: str, cells: dict[str, pa.Array], same: dict[str, Any]) -> None:
    """Many rows a statement, with what they share bound once, halve the time of `executemany`."""
    for name, one in cells.items():
        if name != "row_number" and one[1:].equals(one[:-1]) and one.type != pa.float64():  # ±0
            same[name] = one[0].as_py()
    names = [name for name in cells if name not in same]
    grid = np.empty((len(cells["row_number"]), len(names)), object)
    for at, one in enumerate(cells[name] for name in names):
        grid[:, at] = one.to_pylist() if one.null_count else one.to_numpy(False)
    start = f"INSERT INTO {quoted(table)} ({quoted(*names, *same)}) SELECT *{', ?' * len(same)}"
    step, row = min(_ROWS_PER_INSERT, 30_000 // len(cells)), f"({', '.join('?' * len(names))})"
    for some in np.split(grid, range(step, len(grid), step)):
        bound = [*same.values(), *some.ravel().tolist()]
        sqlite.execute(f"{start} FROM (VALUES {', '.join([row] * len(some))})", bound)
