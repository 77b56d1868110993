import importlib
import os

# As in a worker, and before numpy loads.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
for variable in [name for name in os.environ if name.startswith("NIGHTMILL_")]:
    if variable != "NIGHTMILL_REAL_DATA":
        del os.environ[variable]

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from nightmill import Client  # noqa: E402
from nightmill.storage.reading import settled, sheet, source  # noqa: E402
from support import REAL_DATA, S3, MariaDB, Mill, PostgreSQL, Redis  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _files_are_saved_at_once(monkeypatch):
    monkeypatch.setattr(settled, "QUIET_SECONDS", 0)


@pytest.fixture
def s3(tmp_path, monkeypatch):
    if not S3.program:
        pytest.skip("rclone, with `serve s3`, is not installed")
    server = S3(tmp_path / "s3")
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    importlib.import_module("s3fs").S3FileSystem.clear_instance_cache()
    yield server
    server.stop()


@pytest.fixture
def client(tmp_path):
    """Runs jobs in this process, through the real engine, with no broker."""
    return Client(home=tmp_path / "home", inline=True)


@pytest.fixture
def mill(tmp_path):
    """The installed command on the embedded database and broker."""
    made = Mill(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip(f"no real data in {REAL_DATA}")
    return REAL_DATA


@pytest.fixture(scope="session")
def postgresql():
    if not PostgreSQL.program:
        pytest.skip("PostgreSQL is not installed")
    server = PostgreSQL()
    yield server
    server.remove()


@pytest.fixture
def redis():
    if not Redis.program:
        pytest.skip("redis-server is not installed")
    server = Redis()
    yield server
    server.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def any_client(request, tmp_path):
    """Like `client`, once on each database."""
    is_sqlite = request.param == "sqlite"
    url = "" if is_sqlite else request.getfixturevalue("postgresql").new_database()
    made = Client(home=tmp_path / "home", database_url=url, inline=True)
    yield made
    made.store.db.close()


@pytest.fixture(params=["embedded", "servers"])
def any_mill(request, mill):
    """Like `mill`, once embedded and once on PostgreSQL with Redis."""
    if request.param == "servers":
        mill.settings["database_url"] = request.getfixturevalue("postgresql").new_database()
        mill.settings["broker_url"] = request.getfixturevalue("redis").url
    yield mill
    mill.close()


@pytest.fixture
def table(client, tmp_path):
    def snapshot(content, **options):
        if not hasattr(content, "to_parquet"):
            for at, one in enumerate(content if isinstance(content, list) else [content]):
                (tmp_path / f"in{at}.csv").write_bytes(
                    one.encode() if isinstance(one, str) else one
                )
            content = tmp_path / "in*.csv"
        return source.snapshot(client.store, content, source.ReadOptions(**options), {})

    return snapshot


@pytest.fixture
def read(client, table):
    return lambda content, **options: sheet.read(client.store.artifacts, table(content, **options))


@pytest.fixture
def mariadb(tmp_path):
    if not MariaDB.program:
        pytest.skip("MariaDB is not installed")
    server = MariaDB(tmp_path / "mysql")
    yield server
    server.stop()
