"""The team's own databases, which `nightmill.toml` names as sources and destinations."""

import os
import re
import sqlite3
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import sqlalchemy as sa

from nightmill.storage import engines
from nightmill.storage.errors import DataError, NightmillError, near_match
from nightmill.storage.settings import Settings
from nightmill.storage.urls import escaped

_MYSQL_SECONDS = {"connect_timeout": 10, "write_timeout": 600}


def destination_url(settings: Settings, name: str) -> str:
    known = settings.read_config().get("destinations", {})
    if not isinstance(known.get(name), dict) or "url" not in known[name]:
        hint = near_match(name, known)
        raise DataError(
            f"{settings.config} has no [destinations.{name}] with a url. {hint}".strip()
        )
    return str(known[name]["url"])


def engine(settings: Settings, label: str, url: str, to_write: bool = False) -> sa.Engine:
    if url.startswith("postgres"):
        options = engines.postgresql_options(url) | {"prepare_threshold": None}
        return sa.create_engine(
            "postgresql+psycopg://", connect_args=options, poolclass=sa.NullPool
        )
    if mysql := re.match(r"(mysql|mariadb)(\+\w+)?:", url):
        if not find_spec("pymysql"):
            raise NightmillError("MySQL needs the extra: pip install 'nightmill[mysql]'.")
        address = sa.make_url(f"mysql+pymysql:{escaped(url)[mysql.end() :]}")
        return sa.create_engine(address, poolclass=sa.NullPool, connect_args=_MYSQL_SECONDS)
    if not (file := re.fullmatch(r"sqlite(?:\+\w+)?:///(.*)", url)):
        raise DataError(f"The url of {label} must start with postgresql://, mysql:// or sqlite:///")
    path, mode = settings.config.parent / file[1], "mode=rwc"
    if not to_write:
        if not path.is_file():
            raise DataError(f"There is no database {path}, for {label}.")
        # In a read-only folder SQLite cannot make its side files. With no log there, it needs none.
        is_frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        mode = "immutable=1" if is_frozen else "mode=ro"
    connect = partial(sqlite3.connect, f"{path.absolute().as_uri()}?{mode}", 60, uri=True)
    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)
