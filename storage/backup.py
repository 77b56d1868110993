"""`backup` and `restore`. A backup is a folder laid out as a home, whichever database it is of."""

import json
import shutil
import tempfile
from contextlib import closing
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from nightmill.storage import dispatch, files, history, ownership, references, schema
from nightmill.storage.database import UNHURRIED, Database, driver, is_sqlite
from nightmill.storage.errors import DataError
from nightmill.storage.files import Files, Folder
from nightmill.storage.references import Artifact
from nightmill.storage.results import columns, loading, rows
from nightmill.storage.schema import chunks, jobs, models, outputs
from nightmill.storage.store import Store

_MANIFEST = "backup.json"
_PASSING = (schema.installation, schema.workers, schema.logins, schema.artifact_contents)


@dataclass(frozen=True)
class Manifest:
    database: str
    made_at: str
    jobs: int
    models: int
    artifacts: list[Artifact]
    missing: list[Artifact]  # that models need, and that the store had lost


def _count(db: Database, table: sa.Table) -> int:
    with db.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table)) or 0


def back_up(store: Store, folder: Path) -> Manifest:
    """The database as of one moment, then the artifacts, while `gc` is kept out."""
    if folder.exists() and any(folder.iterdir()):
        raise DataError(f"{folder} is not empty. Name a new folder, so that nothing is lost.")
    if not _count(store.db, jobs):
        raise DataError(f"{store.db} has no jobs. Set NIGHTMILL_DATABASE_URL as the services do.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    with store.db.holding("upkeep"), closing(_snapshot(store.db, folder / "nightmill.db")) as copy:
        made_at = datetime.now(UTC).isoformat(timespec="seconds")
        stored = ownership.artifacts_among(store.artifacts.files.listing())
        _copy_files(store.artifacts.files, Folder(folder / "artifacts"), list(stored))
        missing = sorted(references.by_holder(copy)["models"] - stored.keys())
        counts = _count(copy, jobs), _count(copy, models)
    for path in folder.glob("nightmill.db.*"):
        path.unlink()
    if store.settings.config.is_file():
        shutil.copy(store.settings.config, folder / "nightmill.toml")
    manifest = Manifest(str(store.db), made_at, *counts, sorted(stored), missing)
    (folder / _MANIFEST).write_text(json.dumps(asdict(manifest)))  # last: it marks a whole backup
    return manifest


def _snapshot(db: Database, path: Path) -> Database:
    if db.file:
        path.touch(0o600)
        with db.read() as connection:  # one read, which writers neither wait for nor restart
            connection.exec_driver_sql("VACUUM INTO ?", (str(path),))
        return Database(f"sqlite:///{path}")
    copy = Database(f"sqlite:///{path}")
    with db.write() as source, copy.write() as target:
        source.exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {UNHURRIED}")
        _copy_tables(source, target)
    return copy


def _copy_files(source: Files, target: Files, artifacts: list[Artifact]) -> None:
    for name in map(references.name_of, artifacts):
        with source.open(name) as content:
            files.write(target, name, content)


def restore(store: Store, folder: Path) -> Manifest:
    """Into a database with no jobs, of either kind. The backup itself is only read."""
    if not (folder / _MANIFEST).is_file():
        raise DataError(f"{folder} is not a whole backup: it has no {_MANIFEST}.")
    manifest = Manifest(**json.loads((folder / _MANIFEST).read_text()))
    if _count(store.db, jobs):
        raise DataError(f"{store.db} has jobs already. Restore into a new home or database.")
    saved = Folder(folder / "artifacts")
    if lost := set(manifest.artifacts) - ownership.artifacts_among(saved.listing()).keys():
        raise DataError(f"{folder} has lost {len(lost):,} of its artifacts, such as {min(lost)}.")
    with store.db.holding("upkeep"), tempfile.TemporaryDirectory(dir=store.settings.home) as work:
        path = shutil.copyfile(folder / "nightmill.db", Path(work, "nightmill.db"))
        with closing(Database(f"sqlite:///{path}")) as copy:  # which migrates an older format
            ownership.claim(store.artifacts.files, store.db)
            _copy_files(saved, store.artifacts.files, manifest.artifacts)
            _take_over(copy, store.db)
    if (folder / "nightmill.toml").is_file() and not store.settings.config.exists():
        shutil.copy(folder / "nightmill.toml", store.settings.config)
    return manifest


def _take_over(copy: Database, db: Database) -> None:
    """The target keeps its own identity, so it is never mistaken for the original."""
    with copy.write() as source:
        back_in_line = sa.update(chunks).where(dispatch.IS_IN_FLIGHT, chunks.c.state != "delayed")
        is_over = dispatch.of_job(jobs.c.finished_at).is_not(None)
        state = sa.case((is_over, "cancelled"), else_="waiting")
        source.execute(back_in_line.values(state=state, deadline=None))
        source.execute(sa.update(schema.installation).values(id=db.id))
    with copy.read() as source, db.write(one_statement=bool(db.file)) as target:
        if db.file:  # page by page, which keeps the user's own views and indexes too
            driver(source).backup(driver(target))
        else:
            target.exec_driver_sql(UNHURRIED)
            _copy_tables(source, target)


def _copy_tables(source: sa.Connection, target: sa.Connection) -> None:
    for table in schema.metadata.sorted_tables:
        if table in _PASSING or table.info.get("result"):
            continue
        target.execute(sa.delete(table))
        with source.execute(sa.select(table).execution_options(yield_per=1000)) as found:
            for some in found.partitions():
                keyed = [dict(zip(table.c.keys(), row, strict=True)) for row in some]
                target.execute(sa.insert(table), keyed)
        if table.autoincrement_column is not None and not is_sqlite(target):
            counter = sa.func.pg_get_serial_sequence(table.name, "id")
            target.execute(sa.select(sa.func.setval(counter, sa.func.max(table.c.id))))
    run = outputs.c.table_name, outputs.c.job_id, outputs.c.partition_by
    runs = sa.select(*run, sa.func.sum(outputs.c.row_count)).group_by(*run)
    for name, job_id, partition_by, count in source.execute(runs).all():
        if columns.declared(source, name):
            _copy_rows(source, target, name, partition_by, history.job(source, job_id), int(count))


def _copy_rows(
    source: sa.Connection,
    target: sa.Connection,
    table: str,
    partition_by: str | None,
    job: history.StoredJob,
    count: int,
) -> None:
    kinds = columns.of(source, table)
    if not columns.declared(target, table):
        columns.create(target, table, partition_by, kinds)
    elif added := kinds.keys() - columns.of(target, table).keys():
        columns.add(target, table, partition_by, {n: kinds[n] for n in kinds if n in added})
    # Each run's decimals have their own number of places, which their text keeps.
    labels = {name: "text" if kind == "decimal" else kind for name, kind in kinds.items()}
    size = rows.batch_rows(labels)
    for first in range(1, count + 1, size):
        try:
            batch = rows.fetch(source, table, labels, job.id, range(first, first + size))
        except ValueError as error:
            raise DataError(
                f"Job {job.id} left values of another type in {table}: {error}"
            ) from None
        loading.insert(target, table, kinds, batch, job, first)
