"""Transactions on SQLite or PostgreSQL, in SQL that both understand.

Times are seconds since 1970 by `nightmill_now()`, the database's clock. Statements go straight
to the driver: SQLAlchemy, which only migrations need, would double the cost of a chunk and add
half a second to a cold start.
"""

import fcntl
import importlib
import re
import time
import weakref
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from nightmill.storage.errors import NightmillError, without_passwords

Row = Any  # a named tuple

_MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x6E6D696C


class Unreachable(NightmillError):
    """The database is down, busy or full. It may be back soon."""


@lru_cache(maxsize=512)
def _for_psycopg(sql: str) -> str:
    return re.sub(r":([a-z_]+)", r"%(\1)s", sql.replace("%", "%%"))


@lru_cache(maxsize=512)
def _row_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Row", names, rename=True)


class Session:
    def __init__(self, cursor: Any, is_sqlite: bool) -> None:
        self.cursor, self.is_sqlite = cursor, is_sqlite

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
        if not (rows := self.cursor.fetchall()):
            return []
        if self.is_sqlite:
            names = tuple(column[0] for column in self.cursor.description)
        else:  # psycopg's `description` is slow to build
            names = tuple(self.cursor.pgresult.fname(at).decode() for at in range(len(rows[0])))
        return list(map(_row_type(names)._make, rows))

    def first(self, sql: str, /, **values: Any) -> Row | None:
        rows = self.all(sql, **values)
        return rows[0] if rows else None

    def value(self, sql: str, /, **values: Any) -> Any:
        row = self.first(sql, **values)
        return None if row is None else row[0]

    def columns_of(self, table: str) -> list[str]:
        """Empty if there is no such table."""
        query = "SELECT name FROM pragma_table_info(:table)"
        if not self.is_sqlite:
            query = """SELECT attname FROM pg_attribute
                       WHERE attrelid = to_regclass(quote_ident(:table)) AND attnum > 0"""
        return [name for (name,) in self.all(query, table=table)]


def sqlalchemy_url(url: str) -> str:
    return re.sub(r"^postgres(ql)?(\+\w+)?:", "postgresql+psycopg:", url)


def _close_all(connections: list[Any]) -> None:
    while connections:
        connections.pop().close()


class Database:
    def __init__(self, url: str) -> None:
        self._url = sqlalchemy_url(url)
        self.is_sqlite = url.startswith("sqlite:///")
        if not self.is_sqlite and not self._url.startswith("postgresql+"):
            raise NightmillError(
                "NIGHTMILL_DATABASE_URL must start with sqlite:/// or postgresql://"
            )
        self._driver = importlib.import_module("sqlite3" if self.is_sqlite else "psycopg")
        self._target = self._url.removeprefix("sqlite:///").replace("+psycopg:", ":", 1)
        self._idle: list[Any] = []
        weakref.finalize(self, _close_all, self._idle)
        self._migrate()

    def _connect(self) -> Any:
        if self.is_sqlite:
            connection = self._driver.connect(
                self._target, 60, isolation_level=None, check_same_thread=False
            )
            connection.create_function("nightmill_now", 0, time.time)
            connection.create_function("greatest", 2, max, deterministic=True)
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; "
                "PRAGMA journal_size_limit = 67108864"
            )
            return connection
        # Without these a cut network would hang a worker for many minutes.
        patience = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
        try:
            connection = self._driver.connect(
                self._target, autocommit=True, client_encoding="utf8", **patience
            )
        except self._driver.ProgrammingError:  # its text may quote the password
            raise NightmillError("NIGHTMILL_DATABASE_URL is not a valid PostgreSQL URL.") from None
        # A frozen worker must not hold its locks for ever. The queue's tables grow a thousandfold
        # between two ANALYZEs, and a scan planned while they were empty would stay in use.
        connection.execute(
            "SET idle_in_transaction_session_timeout = '60s'; SET timezone = 'UTC'; SET jit = off;"
            "SET enable_seqscan = off; SET enable_bitmapscan = off;"
            "SET plan_cache_mode = force_generic_plan"
        )
        return connection

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Each statement sees what was committed before it."""
        driver = self._driver
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield Session(cursor := connection.cursor(), self.is_sqlite)
                cursor.close()
            except BaseException:
                connection.close()  # which rolls back
                raise
            self._idle.append(connection)
        except (driver.OperationalError, driver.InterfaceError, driver.InternalError) as error:
            self.close()  # after a restart, the idle connections are dead too
            raise Unreachable(without_passwords(f"The database failed: {error}")) from error

    @contextmanager
    def write(self, one_statement: bool = False) -> Iterator[Session]:
        """A transaction. A single statement is one already, which saves two round trips."""
        with self._sqlite_turn() if self.is_sqlite else nullcontext(), self.read() as session:
            if not one_statement:
                session.run("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
            yield session
            if not one_statement:
                session.run("COMMIT")

    def close(self) -> None:
        """Closes the idle connections. The next use opens new ones."""
        with suppress(IndexError):  # another thread took the last
            _close_all(self._idle)

    @contextmanager
    def _sqlite_turn(self) -> Iterator[None]:
        # Before 3.51.3 SQLite can corrupt its log when one connection commits while another
        # checkpoints. Checkpoints run inside commits, so one writer at a time rules that out.
        # Waiting here also replaces "database is locked".
        with open(f"{self._target}.lock", "ab", buffering=0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _migrate(self) -> None:
        known = sorted(path.name[:4] for path in _MIGRATIONS.glob("versions/[0-9]*.py"))
        with self.read() as session:
            is_made = session.columns_of("nightmill_version")
            found = session.value("SELECT version_num FROM nightmill_version") if is_made else None
            is_wal = not self.is_sqlite or session.value("PRAGMA journal_mode") == "wal"
        if found is not None and found not in known:
            raise NightmillError(
                f"The database (format {found}) is newer than this nightmill (format {known[-1]}). "
                "Upgrade nightmill on this machine."
            )
        if not is_wal:
            with self.write(one_statement=True) as session:
                session.all("PRAGMA journal_mode = WAL")
        if found != known[-1]:
            self._upgrade()

    def _upgrade(self) -> None:
        import sqlalchemy as sa
        from alembic import command, config

        engine = sa.create_engine(self._url, poolclass=sa.NullPool)
        with self._sqlite_turn() if self.is_sqlite else nullcontext(), engine.begin() as connection:
            exclude_others = f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else exclude_others)
            options = config.Config(attributes={"connection": connection})
            options.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
            command.upgrade(options, "head")
