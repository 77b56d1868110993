"""Copies the rows of a SQL source."""

import csv
import io
import os
import re
import sqlite3
import tempfile
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import sqlalchemy as sa

from nightmill.storage import engines
from nightmill.storage.errors import DataError, NightmillError
from nightmill.storage.reading.cells import cell_text
from nightmill.storage.reading.source import File, Query, Table, named_source
from nightmill.storage.settings import Settings
from nightmill.storage.store import Store
from nightmill.storage.urls import escaped, without_passwords


def run_query(store: Store, table: Table) -> Table:
    """The table with a copy of each query's rows, taken in one read-only transaction."""
    joins = tuple(replace(one, table=run_query(store, one.table)) for one in table.shaping.joins)
    table = replace(table, shaping=replace(table.shaping, joins=joins))
    if (query := table.query) is None:
        return table
    url = str(named_source(store.settings, query.source)["url"])
    engine = _engine(store.settings, query, url)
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


def _engine(settings: Settings, query: Query, url: str) -> sa.Engine:
    if url.startswith("postgres"):
        options = engines.postgresql_options(url) | {"prepare_threshold": None}
        return sa.create_engine(
            "postgresql+psycopg://", connect_args=options, poolclass=sa.NullPool
        )
    if mysql := re.match(r"(mysql|mariadb)(\+\w+)?:", url):
        if not find_spec("pymysql"):
            raise NightmillError("A MySQL source needs the extra: pip install 'nightmill[mysql]'.")
        address = sa.make_url(f"mysql+pymysql:{escaped(url)[mysql.end() :]}")
        return sa.create_engine(
            address, poolclass=sa.NullPool, connect_args={"connect_timeout": 10}
        )
    if not (file := re.fullmatch(r"sqlite(?:\+\w+)?:///(.*)", url)):
        raise DataError(
            f"The url of source '{query.source}' must start with postgresql://, mysql:// or sqlite:///"
        )
    if not (path := settings.config.parent / file[1]).is_file():
        raise DataError(f"Source '{query.source}': there is no database {path}.")
    # In a read-only folder SQLite cannot make its side files. With no log there, it needs none.
    is_frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    address_of_file = f"{path.absolute().as_uri()}?{'immutable=1' if is_frozen else 'mode=ro'}"
    connect = partial(sqlite3.connect, address_of_file, uri=True)
    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)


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
