"""Transactions on SQLite or PostgreSQL, in SQL that both understand.

Times are seconds since 1970 by `nightmill_now()`, the database's clock. SQLAlchemy pools the
connections and runs DDL; statements go straight to the driver, at a third of the cost.
"""

import fcntl
import re
import time
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from nightmill.storage.errors import NightmillError

Row = Any  # a named tuple
Unreachable = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError)

_MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x6E6D696C


@lru_cache(maxsize=512)
def _for_psycopg(sql: str) -> str:
    return re.sub(r":([a-z_]+)", r"%(\1)s", sql.replace("%", "%%"))


class Session:
    def __init__(self, db: "Database", pooled: Any) -> None:
        self._db, self._pooled = db, pooled
        self.is_sqlite, self.cursor = db.is_sqlite, pooled.cursor()

    @cached_property
    def connection(self) -> sa.Connection:
        """For SQLAlchemy's and Alembic's DDL, in the same transaction."""
        connection = sa.Connection(self._db.engine, self._pooled)
        connection.begin()
        return connection

    def run(self, sql: str, /, **values: Any) -> int:
        """Returns the number of rows changed."""
        self.cursor.execute(sql if self.is_sqlite else _for_psycopg(sql), values)
        return int(self.cursor.rowcount)

    def run_many(self, sql: str, rows: Sequence[Mapping[str, Any]]) -> int:
        if len(rows) <= 1:
            return self.run(sql, **rows[0]) if rows else 0
        self.cursor.executemany(sql if self.is_sqlite else _for_psycopg(sql), rows)
        return int(self.cursor.rowcount)

    def all(self, sql: str, /, **values: Any) -> Sequence[Row]:
        self.run(sql, **values)
        row_types = self._db.row_types
        if sql not in row_types:
            names = [column[0] for column in self.cursor.description]
            row_types[sql] = namedtuple("Row", names, rename=True)
        return list(map(row_types[sql]._make, self.cursor.fetchall()))

    def first(self, sql: str, /, **values: Any) -> Row | None:
        rows = self.all(sql, **values)
        return rows[0] if rows else None

    def value(self, sql: str, /, **values: Any) -> Any:
        row = self.first(sql, **values)
        return None if row is None else row[0]


def with_driver(url: str) -> sa.URL:
    parsed = sa.make_url(url)
    if parsed.drivername in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    return parsed


class Database:
    def __init__(self, url: str) -> None:
        parsed = with_driver(url)
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        self._lock_path = f"{parsed.database}.lock"
        self.row_types: dict[str, Any] = {}
        # Without these a cut network would hang a worker for many minutes.
        patience = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
        self.engine = sa.create_engine(
            parsed,
            connect_args={"timeout": 60} if self.is_sqlite else patience,
            max_overflow=-1,
            isolation_level="AUTOCOMMIT",
        )
        sa.event.listen(
            self.engine, "connect", _prepare_sqlite if self.is_sqlite else _prepare_postgresql
        )
        self._migrate()

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Each statement sees what was committed before it."""
        driver_error = self.engine.dialect.loaded_dbapi.Error
        try:
            pooled = self.engine.raw_connection()
            try:
                yield Session(self, pooled)
            except driver_error:
                pooled.invalidate()
                self.engine.dispose()  # after a restart, the idle connections are dead too
                raise
            finally:
                pooled.close()
        except driver_error as error:
            raise sa.exc.DBAPIError.instance(None, None, error, driver_error) from None

    @contextmanager
    def write(self, one_statement: bool = False) -> Iterator[Session]:
        """A transaction. A single statement is one already, which saves two round trips."""
        with self._sqlite_turn() if self.is_sqlite else nullcontext(), self.read() as session:
            if not one_statement:
                session.run("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
            yield session  # on an error, the pool rolls back
            if not one_statement:
                session.run("COMMIT")

    @contextmanager
    def _sqlite_turn(self) -> Iterator[None]:
        # Before 3.51.3 SQLite can corrupt its log when one connection commits while another
        # checkpoints. Checkpoints run inside commits, so one writer at a time rules that out.
        # Waiting here also replaces "database is locked".
        with open(self._lock_path, "ab", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _migrate(self) -> None:
        known = sorted(path.name[:4] for path in _MIGRATIONS.glob("versions/[0-9]*.py"))
        if self.is_sqlite:
            with self._sqlite_turn(), self.read() as session:
                session.all("PRAGMA journal_mode = WAL")
        with self.read() as session:
            migrated = sa.inspect(session.connection).has_table("nightmill_version")
            found = session.value("SELECT version_num FROM nightmill_version") if migrated else None
        if found == known[-1]:
            return
        if found is not None and found not in known:
            raise NightmillError(
                f"The database (format {found}) is newer than this nightmill (format {known[-1]}). "
                "Upgrade nightmill on this machine."
            )
        from alembic import command, config

        with self.write() as session:
            if not self.is_sqlite:
                session.all("SELECT pg_advisory_xact_lock(:key)", key=_MIGRATION_LOCK)
            options = config.Config(attributes={"connection": session.connection})
            options.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
            command.upgrade(options, "head")


def _prepare_sqlite(connection: Any, _: Any) -> None:
    connection.create_function("nightmill_now", 0, time.time)
    connection.create_function("greatest", 2, max, deterministic=True)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA journal_size_limit = 67108864")


def _prepare_postgresql(connection: Any, _: Any) -> None:
    # A frozen worker must not hold its locks for ever. The queue's tables grow a thousandfold
    # between two ANALYZEs, and a scan planned while they were empty would stay in use.
    connection.execute(
        "SET idle_in_transaction_session_timeout = '60s'; SET timezone = 'UTC';"
        "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;"
        "SET plan_cache_mode = force_generic_plan"
    )
