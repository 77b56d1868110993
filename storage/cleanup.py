"""`gc`: removes old chunks and logs, then the artifacts that nothing refers to."""

import time

from nightmill.storage.artifacts import REFERENCE
from nightmill.storage.store import Store

_DAY = 86_400


def collect(
    store: Store, days: float | None = None, failed: bool = False, dry_run: bool = False
) -> dict[str, int]:
    """With `failed`, old failed and cancelled jobs lose their chunks too; `retry` starts over."""
    started = time.time()
    age = _DAY * (store.settings.retention_days if days is None else days)
    states = "'succeeded', 'failed', 'cancelled'" if failed else "'succeeded'"
    is_old = f"state IN ({states}) AND finished_at < :before"
    removed = {"chunks": 0, "logs": 0}
    with store.db.read() as session:
        before = session.value("SELECT nightmill_now()") - age
        old = session.all(
            f"""SELECT id FROM jobs j WHERE {is_old}
                AND EXISTS (SELECT 1 FROM logs WHERE job_id = j.id)""",
            before=before,
        )
    for (job_id,) in old:  # a job at a time, so that workers never wait long
        with store.db.write() as session:
            # The update locks the job against a `retry` that would need its chunks.
            still_old = f"UPDATE jobs SET stage = NULL WHERE id = :id AND {is_old}"
            if session.run(still_old, id=job_id, before=before):
                for table in removed:
                    rows = f"FROM {table} WHERE job_id = :id"
                    removed[table] += session.value(f"SELECT count(*) {rows}", id=job_id)
                    if not dry_run:
                        session.run(f"DELETE {rows}", id=job_id)

    of_kept_jobs = f"FROM chunks WHERE job_id NOT IN (SELECT id FROM jobs WHERE {is_old})"
    holders = (
        "SELECT params AS held FROM jobs WHERE state != 'succeeded' OR finished_at >= :before",
        f"SELECT arguments || coalesce(result, '') AS held {of_kept_jobs}",
        # Last, since a job that ends meanwhile moves its references here.
        "SELECT coalesce(result, '') || coalesce(report, '') AS held FROM jobs",
        "SELECT payload AS held FROM models",
    )
    keep: set[str] = set()
    with store.db.read() as session:
        for query in holders:
            session.run(f"SELECT * FROM ({query}) AS t WHERE held LIKE '%sha256:%'", before=before)
            for (text,) in session.cursor:
                keep.update(REFERENCE.findall(text))
    count, size = store.artifacts.remove_except(keep, started - _DAY, dry_run)
    return removed | {"artifacts": count, "bytes": size}
