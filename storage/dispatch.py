"""Which chunk goes next, and which workers are alive to take it.

The line forms in the database, by priority and then by turn. A route (a Celery queue) gets only
as many messages as its live workers have free processes, so nothing waits in the broker.
"""

from collections.abc import Sequence

from nightmill.storage.database import Database, Row, Session

_JOB_ROUTE = "job."
_MESSAGE_SECONDS = 10
_FREE_SLOTS = """greatest(0,
    (SELECT coalesce(sum(slots), 0) FROM workers
     WHERE route = :route AND alive_until > nightmill_now())
    - (SELECT count(*) FROM chunks
       WHERE deadline > 0 AND route = :route AND state != 'delayed'))"""


def job_route(job_id: str) -> str:
    """The route of temporary workers, which take one job's chunks and no others."""
    return _JOB_ROUTE + job_id


class Turns:
    """Places new chunks so that jobs of one priority take turns.

    A job's chunks take every second number from the head of the line onwards. The odd number
    before the head goes to a new job's first chunk, which thus starts on the next free process.
    """

    def __init__(self, session: Session, rank: int, is_new_job: bool) -> None:
        self._session, self._rank, self._is_new_job = session, rank, is_new_job
        self._last: dict[str, int] = {}

    def next(self, queue: str) -> int:
        if queue in self._last:
            self._last[queue] += 2
            return self._last[queue]
        head: int = self._session.value(
            """SELECT coalesce(min(turn), 0) FROM chunks
               WHERE state = 'waiting' AND queue = :queue AND rank = :rank""",
            queue=queue,
            rank=self._rank,
        )
        self._last[queue] = head + head % 2
        return self._last[queue] - self._is_new_job


def _next_in_line(route: str) -> str:
    if route.startswith(_JOB_ROUTE):
        served = "SELECT route FROM workers WHERE alive_until > nightmill_now()"
        line = f"job_id = :job AND queue NOT IN ({served}) ORDER BY turn, id"
    else:
        line = "queue = :route ORDER BY rank, turn, id"
    return f"SELECT id FROM chunks WHERE state = 'waiting' AND {line} LIMIT {_FREE_SLOTS}"


def has_work(session: Session, route: str) -> bool:
    job_id = route.removeprefix(_JOB_ROUTE)
    return bool(session.all(_next_in_line(route), route=route, job=job_id))


def first_of(session: Session, job_id: str) -> int | None:
    query = "SELECT id FROM chunks WHERE state = 'waiting' AND job_id = :job ORDER BY turn, id"
    chunk_id: int | None = session.value(f"{query} LIMIT 1", job=job_id)
    return chunk_id


def take(session: Session, route: str) -> Sequence[Row]:
    """Marks the next chunks as sent. The caller sends them once the transaction has committed."""
    lock = "" if session.is_sqlite else "FOR UPDATE SKIP LOCKED"
    return session.all(
        f"""WITH chosen AS MATERIALIZED ({_next_in_line(route)} {lock})
            UPDATE chunks SET state = 'sent', route = :route,
                deadline = nightmill_now() + {_MESSAGE_SECONDS}
            WHERE id IN (SELECT id FROM chosen)
            RETURNING id, attempt, job_id, step, route,
                (SELECT job FROM jobs WHERE jobs.id = job_id) AS job""",
        route=route,
        job=route.removeprefix(_JOB_ROUTE),
    )


def renew(db: Database, worker: str, routes: Sequence[str], slots: int, lease: float) -> None:
    """Says that a worker is alive, and extends the leases of its chunks."""
    with db.write() as session:
        session.run_many(
            """INSERT INTO workers (route, name, slots, alive_until)
               VALUES (:route, :name, :slots, nightmill_now() + :lease)
               ON CONFLICT (route, name) DO UPDATE SET alive_until = excluded.alive_until""",
            [{"route": route, "name": worker, "slots": slots, "lease": lease} for route in routes],
        )
        session.run(
            """UPDATE chunks SET deadline = nightmill_now() + :lease
               WHERE deadline > 0 AND state = 'running' AND worker = :worker""",
            worker=worker,
            lease=lease,
        )


def sign_off(db: Database, worker: str) -> None:
    with db.write() as session:
        gone = "name = :name OR alive_until < nightmill_now() - 3600"
        session.run(f"DELETE FROM workers WHERE {gone}", name=worker)


def held_by(session: Session, worker: str) -> Sequence[Row]:
    return session.all(
        """SELECT c.id, c.attempt, c.job_id, c.step, c.pid, c.time_limit,
               nightmill_now() - c.started_at AS seconds, j.finished_at IS NOT NULL AS job_ended
           FROM chunks c JOIN jobs j ON j.id = c.job_id
           WHERE c.deadline > 0 AND c.state = 'running' AND c.worker = :worker""",
        worker=worker,
    )


def live_workers(session: Session) -> Sequence[Row]:
    return session.all(
        "SELECT name, route, slots FROM workers WHERE alive_until > nightmill_now() ORDER BY name"
    )
