"""The SQL of result tables: their columns, their `latest_` views, and changing both."""

from collections.abc import Iterable, Mapping
from typing import Literal

import sqlalchemy as sa

from nightmill.storage.database import driver, is_sqlite
from nightmill.storage.errors import DataError

Kind = Literal[
    "boolean", "integer", "float", "decimal", "text", "json", "binary",
    "date", "time", "timestamp", "timestamptz", "duration",
]  # fmt: skip
STAMP = ("job_id", "name", "as_of", "row_number")
# SQLite's type and PostgreSQL's. SQLite leaves a text alone only under a type with TEXT in it.
_TYPES: dict[Kind, tuple[str, str]] = {
    "boolean": ("BOOLEAN", "BOOLEAN"),
    "integer": ("BIGINT", "BIGINT"),
    "float": ("DOUBLE PRECISION", "DOUBLE PRECISION"),
    "decimal": ("DECIMAL TEXT", "NUMERIC"),
    "text": ("TEXT", "TEXT"),
    "json": ("JSON TEXT", "JSON"),
    "binary": ("BLOB", "BYTEA"),
    "date": ("DATE", "DATE"),
    "time": ("TIME", "TIME WITHOUT TIME ZONE"),
    "timestamp": ("TIMESTAMP", "TIMESTAMP WITHOUT TIME ZONE"),
    "timestamptz": ("TIMESTAMP WITH TIME ZONE", "TIMESTAMP WITH TIME ZONE"),
    "duration": ("INTERVAL", "INTERVAL"),
}
_KINDS: dict[str, Kind] = {"INTEGER": "integer", "DOUBLE": "float"}
_KINDS |= {declared: kind for kind, types in _TYPES.items() for declared in types}
_POSTGRESQL_NAME_BYTES = 63
_POSTGRESQL_OWN_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")


def quoted(*names: str) -> str:
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def selectable(table: str, names: Iterable[str]) -> sa.TableClause:
    exact = [sa.quoted_name(name, quote=True) for name in dict.fromkeys([*names, *STAMP])]
    return sa.table(sa.quoted_name(table, quote=True), *map(sa.column, exact))


def declared(connection: sa.Connection, table: str) -> dict[str, str]:
    """Every column's SQL type. Empty if there is no such table."""
    query = "SELECT name, type FROM pragma_table_info(:table)"
    if not is_sqlite(connection):
        query = """SELECT attname, format_type(atttypid, NULL) FROM pg_attribute
                   WHERE attrelid = to_regclass(quote_ident(:table))
                   AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    rows = connection.execute(sa.text(query), {"table": table}).all()
    return {name: sql_type.upper() for name, sql_type in rows}


def of(connection: sa.Connection, table: str) -> dict[str, Kind]:
    """The columns besides those that every table has."""
    types = declared(connection, table)
    return {name: _KINDS.get(types[name], "text") for name in types if name not in STAMP}


def find(name: str, present: Iterable[str]) -> str | None:
    """To SQLite, names that differ only in letter case are one, and so they are here."""
    alike = [one for one in present if one.encode().lower() == name.encode().lower()]
    return name if name in alike else next(iter(alike), None)


def _sql_type(connection: sa.Connection, kind: Kind) -> str:
    return _TYPES[kind][not is_sqlite(connection)]


def create(
    connection: sa.Connection, table: str, partition_by: str | None, kinds: Mapping[str, Kind]
) -> None:
    _check_names(connection, table, kinds)
    types = {name: _sql_type(connection, kind) for name, kind in kinds.items()}
    driver(connection).execute(_table(connection, table, types))
    driver(connection).execute(f"CREATE VIEW {_latest(table, partition_by)}")


def _table(connection: sa.Connection, table: str, types: Mapping[str, str]) -> str:
    own = "".join(f"{quoted(name)} {types[name]}, " for name in types if name not in STAMP)
    return f"""CREATE TABLE {quoted(table)} (job_id TEXT NOT NULL, name TEXT NOT NULL,
        as_of TIMESTAMP WITH TIME ZONE NOT NULL, row_number INTEGER NOT NULL,
        {own}PRIMARY KEY (job_id, row_number)){" WITHOUT ROWID" * is_sqlite(connection)}"""


def _latest(table: str, partition_by: str | None) -> str:
    in_partition = f"AND CAST(t.{quoted(partition_by)} AS TEXT) = o.cycle" if partition_by else ""
    return f"""latest_{table} AS
        SELECT t.* FROM outputs o JOIN {quoted(table)} t ON t.job_id = o.job_id {in_partition}
        WHERE o.table_name = '{table}' AND NOT EXISTS (
            SELECT 1 FROM outputs newer
            WHERE newer.table_name = o.table_name AND newer.name = o.name
              AND newer.cycle = o.cycle AND newer.as_of >= o.as_of
              AND (newer.as_of > o.as_of OR newer.id > o.id))"""


def _check_names(connection: sa.Connection, table: str, names: Iterable[str]) -> None:
    for name in names:
        if name.lower() in STAMP:
            raise DataError(f"Rename the column '{name}' of {table}: every table has its own.")
        fits = 0 < len(name.encode()) <= _POSTGRESQL_NAME_BYTES
        if not is_sqlite(connection) and (not fits or name in _POSTGRESQL_OWN_COLUMNS):
            raise DataError(
                f"Rename the column '{name}' of {table}. PostgreSQL takes names of 1 to 63 bytes, "
                f"which is 21 Chinese characters, but for {', '.join(_POSTGRESQL_OWN_COLUMNS)}."
            )


def add(
    connection: sa.Connection, table: str, partition_by: str | None, kinds: Mapping[str, Kind]
) -> None:
    _check_names(connection, table, kinds)
    for name, kind in kinds.items():
        column = f"{quoted(name)} {_sql_type(connection, kind)}"
        driver(connection).execute(f"ALTER TABLE {quoted(table)} ADD {column}")
    if not is_sqlite(connection):  # SQLite's view shows new columns by itself
        driver(connection).execute(f"CREATE OR REPLACE VIEW {_latest(table, partition_by)}")


def retype(connection: sa.Connection, table: str, kinds: Mapping[str, Kind]) -> None:
    types = {name: _sql_type(connection, kind) for name, kind in kinds.items()}
    statements = (_rebuilding if is_sqlite(connection) else _altering)(connection, table, types)
    for statement in statements:
        driver(connection).execute(statement)


def _rebuilding(connection: sa.Connection, table: str, types: Mapping[str, str]) -> list[str]:
    """SQLite cannot change a column's type. Views stay as they are under the legacy renaming."""
    types = declared(connection, table) | dict(types)
    attached = """SELECT sql FROM sqlite_master
                  WHERE tbl_name = :table AND type != 'table' AND sql IS NOT NULL"""
    names = quoted(*types)
    return [
        _table(connection, "nightmill_rebuilt", types),
        f"INSERT INTO nightmill_rebuilt ({names}) SELECT {names} FROM {quoted(table)}",
        f"DROP TABLE {quoted(table)}",
        "PRAGMA legacy_alter_table = ON",
        f"ALTER TABLE nightmill_rebuilt RENAME TO {quoted(table)}",
        "PRAGMA legacy_alter_table = OFF",
        *connection.scalars(sa.text(attached), {"table": table}),
    ]


# Each view over a table, the nearest first, with the SQL that makes it as it is.
_VIEWS_OVER = """
    WITH RECURSIVE above(id, depth) AS (
        SELECT CAST(to_regclass(quote_ident(:table)) AS oid), 0
        UNION SELECT rule.ev_class, depth + 1 FROM above
        JOIN pg_depend ON refobjid = above.id AND classid = CAST('pg_rewrite' AS regclass)
        JOIN pg_rewrite rule ON rule.oid = objid AND rule.ev_class != above.id)
    SELECT name, concat(
        format('CREATE VIEW %s ', name), 'WITH (' || array_to_string(reloptions, ',') || ')',
        format(' AS %s ALTER VIEW %s OWNER TO %I; COMMENT ON VIEW %s IS %L;', pg_get_viewdef(id),
            name, pg_get_userbyid(relowner), name, obj_description(id, 'pg_class')),
        (SELECT string_agg(format('GRANT %s %s ON %s TO %s %s;', privilege_type, part, name,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(grantee)) END,
            CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END), '')
         FROM (SELECT relacl, '' UNION ALL SELECT attacl, format('(%I)', attname)
               FROM pg_attribute WHERE attrelid = id) AS lists(list, part), aclexplode(list)))
    FROM (SELECT id, CAST(CAST(id AS regclass) AS text) AS name, max(depth) AS depth
          FROM above GROUP BY id) AS views
    JOIN pg_class ON pg_class.oid = id WHERE relkind = 'v' ORDER BY depth"""


def _altering(connection: sa.Connection, table: str, types: Mapping[str, str]) -> list[str]:
    """PostgreSQL changes no column under a view, so views go and come back with their grants."""
    views = connection.execute(sa.text(_VIEWS_OVER), {"table": table}).all()
    changes = (
        f"ALTER {quoted(name)} TYPE {new} USING CAST(CAST({quoted(name)} AS TEXT) AS {new})"
        for name, new in types.items()
    )
    return [
        *(f"DROP VIEW {name}" for name, _ in reversed(views)),
        f"ALTER TABLE {quoted(table)} {', '.join(changes)}",
        *(definition for _, definition in views),
    ]
