"""`gc`: removes old chunks and logs, what `[retention]` allows, and unneeded artifacts."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import sqlalchemy as sa

from nightmill.storage import deletion, formats, ownership, references, schedule_state
from nightmill.storage.deletion import DAY, Retention
from nightmill.storage.errors import Unreachable
from nightmill.storage.files import Entry
from nightmill.storage.ledger.jobs import ENDED
from nightmill.storage.references import Artifact, name_of
from nightmill.storage.schema import artifact_contents, checkpoints, chunks, jobs, logs
from nightmill.storage.store import Store


@dataclass
class Removed:
    chunks: int = 0
    logs: int = 0
    rows: int = 0
    models: int = 0
    artifacts: int = 0
    bytes: int = 0


def collect(
    store: Store,
    days: float | None = None,
    failed: bool = False,
    dry_run: bool = False,
    adopt: bool = False,
) -> Removed:
    """With `failed`, old failed and cancelled jobs lose their chunks too; `retry` starts over."""
    db, retention, removed = store.db, Retention.of(store.settings), Removed()
    with db.read() as connection:
        age = DAY * (store.settings.retention_days if days is None else days)
        is_old = jobs.c.finished_at < schedule_state.now(connection) - age
    is_done = (jobs.c.state == "succeeded") & is_old
    expired = jobs.c.state.in_(ENDED) & is_old if failed else is_done
    with db.holding("upkeep"):
        sweeper = _Sweeper(store, adopt, dry_run, removed)
        # Files first: a succeeded job never needs its chunks again, and rows take room to delete.
        sweeper.sweep(expired if dry_run else is_done)
        _remove_chunks(store, expired, dry_run, removed)
        if retention.rows_days is not None:
            removed.rows = deletion.expire_rows(db, retention.rows_days, dry_run)
        if retention.model_versions is not None:
            removed.models = deletion.expire_models(db, retention.model_versions, dry_run)
        if not dry_run and (failed or removed.rows or removed.models):
            sweeper.sweep(is_done)
    return removed


def _remove_chunks(
    store: Store, expired: sa.ColumnElement[bool], dry_run: bool, removed: Removed
) -> None:
    def take_out(table: sa.Table) -> int:
        if not dry_run:
            return connection.execute(sa.delete(table).where(table.c.job_id == job_id)).rowcount
        return connection.scalar(sa.select(sa.func.count()).where(table.c.job_id == job_id)) or 0

    with store.db.read() as connection:
        has_log = sa.exists().where(logs.c.job_id == jobs.c.id)
        old = connection.scalars(sa.select(jobs.c.id).where(expired, has_log)).all()
    for job_id in old:  # a job at a time, so that workers never wait long
        with store.db.write() as connection:
            # The lock keeps out a `retry` that would need the chunks.
            still_old = sa.select(jobs.c.id).where(jobs.c.id == job_id, expired)
            if connection.scalar(still_old.with_for_update(key_share=True)):
                take_out(checkpoints)
                removed.chunks += take_out(chunks)
                removed.logs += take_out(logs)


class _Sweeper:
    def __init__(self, store: Store, adopt: bool, dry_run: bool, removed: Removed) -> None:
        self._db, self._files = store.db, store.artifacts.files
        self._dry_run, self._removed = dry_run, removed
        # A younger artifact may belong to a chunk or a submission that has yet to commit.
        self._old_before = time.time() - DAY
        if adopt and not dry_run:
            ownership.adopt(self._files, self._db)
        entries = self._files.listing()
        self._stored = ownership.artifacts_among(entries)
        self._drafts = [one for one in entries if re.fullmatch("drafts/[0-9a-f]{32}", one.name)]
        self._strangers = [] if adopt else ownership.check(self._files, self._db, entries).strangers
        if not dry_run:  # while the chunks that show what is ours are still there
            with suppress(OSError):
                ownership.claim(self._files, self._db)

    def sweep(self, expired: sa.ColumnElement[bool]) -> None:
        named = set(self._strangers).union(*references.by_holder(self._db, expired).values())
        contents = self._contents(named)
        for artifact in self._stored.keys() - contents.keys():
            if self._remove(self._stored[artifact], artifact):
                del self._stored[artifact]
        self._drafts = [draft for draft in self._drafts if not self._remove(draft, "")]

    def _remove(self, entry: Entry, artifact: str) -> bool:
        if entry.modified >= self._old_before:
            return False
        if not self._dry_run:
            with self._db.holding("artifact", artifact):
                now = self._files.find(entry.name)
                if now is None or now.modified >= self._old_before:  # it has been stored again
                    return False
                self._files.remove(entry.name)
        self._removed.artifacts += 1
        self._removed.bytes += entry.size
        return True

    def _contents(self, named: Iterable[Artifact]) -> dict[Artifact, set[Artifact]]:
        """Those artifacts and all that they lead to, each with the references inside it."""
        with self._db.read() as connection:
            rows = connection.execute(sa.select(artifact_contents)).all()
        known = {artifact: set(inside.split()) for artifact, inside in rows}
        reached: dict[Artifact, set[Artifact]] = {}
        waiting = list(named)
        while waiting:
            if (artifact := waiting.pop()) not in reached:
                inside = known[artifact] if artifact in known else self._read(artifact)
                if inside is not None:
                    reached[artifact] = inside
                    waiting += inside
        if not self._dry_run:
            with suppress(Unreachable):  # a full disk; they are read again next time
                self._remember(reached, known.keys())
        return reached

    def _read(self, artifact: Artifact) -> set[Artifact] | None:
        try:
            with self._files.open(name_of(artifact)) as file:
                return formats.references_in(file)
        except FileNotFoundError:
            return None
        except pa.ArrowException:  # an input that only starts like Parquet
            return set()

    def _remember(self, reached: dict[Artifact, set[Artifact]], known: Iterable[Artifact]) -> None:
        new = [{"artifact": a, "refers_to": " ".join(reached[a])} for a in reached.keys() - known]
        gone = [{"gone": artifact} for artifact in known - reached.keys()]
        forget = sa.delete(artifact_contents).where(
            artifact_contents.c.artifact == sa.bindparam("gone")
        )
        with self._db.write() as connection:
            for statement, rows in ((sa.insert(artifact_contents), new), (forget, gone)):
                if rows:
                    connection.execute(statement, rows)
