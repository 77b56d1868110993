"""Copies the rows of a SQL source."""

import csv
import io
import re
import tempfile
from dataclasses import replace

import sqlalchemy as sa

from nightmill.storage import outside
from nightmill.storage.errors import DataError, NightmillError
from nightmill.storage.reading.cells import cell_text
from nightmill.storage.reading.source import File, Query, Table, named_source
from nightmill.storage.store import Store
from nightmill.storage.urls import without_passwords


def run_query(store: Store, table: Table) -> Table:
    """The table with a copy of each query's rows, taken in one read-only transaction."""
    joins = tuple(replace(one, table=run_query(store, one.table)) for one in table.shaping.joins)
    table = replace(table, shaping=replace(table.shaping, joins=joins))
    if (query := table.query) is None:
        return table
    url = str(named_source(store.settings, query.source)["url"])
    engine = outside.engine(store.settings, f"source '{query.source}'", url)
    with tempfile.TemporaryFile() as copy:
        text = io.TextIOWrapper(copy, "utf-8-sig", newline="")
        try:
            with engine.connect() as connection:
                _write_rows(connection, query, text)
        except sa.exc.DBAPIError as error:  # the source is away, which is worth another attempt
            reason = without_passwords(str(error.orig), url)
            raise NightmillError(f"Source '{query.source}' cannot be read: {reason}") from None
        text.seek(0)
        file = File(f"source {query.source}", store.artifacts.put_file(copy))
    options = replace(table.options, encoding="utf-8", no_header=False)
    return replace(table, files=(file,), options=options, query=None)


def _write_rows(connection: sa.Connection, query: Query, text: io.TextIOWrapper) -> None:
    is_sqlite = connection.dialect.name == "sqlite"
    connection.exec_driver_sql(
        "PRAGMA query_only = ON" if is_sqlite else "SET TRANSACTION READ ONLY"
    )
    try:
        sql = re.sub(
            rf"(?<![:\w]):({'|'.join(query.binds)})(?=::)", r"(:\1)", query.sql
        )  # :date::date
        streaming = connection.execution_options(yield_per=10_000)
        rows = streaming.execute(sa.text(sql), query.binds)
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
        writer.writerow(rows.keys())
        writer.writerows(map(cell_text, row) for row in rows)
    except sa.exc.StatementError as error:
        if getattr(error, "connection_invalidated", False):
            raise
        raise DataError(f"The query on source '{query.source}' failed: {error.orig}") from None
