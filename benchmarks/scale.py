"""Many chunks, many jobs and more workers."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import httpx
import numpy as np
import psutil

from benchmarks.harness import (
    Mill,
    PostgreSQL,
    Redis,
    Row,
    cpu_seconds,
    free_port,
    is_listening,
    scratch_mill,
    until,
    wall_time,
)
from nightmill.cli.demo import family_jobs
from nightmill.storage.ledger import jobs
from nightmill.tasks.engine import submission


def _queue_jobs(mill: Mill, count: int) -> None:
    store = mill.client().store
    new = submission.prepare(store, "mine.total", {"n": 1})
    with store.db.write() as connection:
        for _ in range(count):
            jobs.submit(connection, new)


def _flat(measure: str, large: float, small_title: str, small: float, unit: str) -> Row:
    return Row(
        measure,
        f"{large:.3g} {unit}",
        f"{small_title} {small:.3g} {unit}",
        "flat",
        large < 1.3 * small,
    )


def _many(mill: Mill, database: PostgreSQL) -> Iterator[Row]:
    worker, client = mill.start("worker"), mill.client()
    until(client.workers)

    def per_chunk(count: int) -> tuple[float, float]:
        before = np.array([cpu_seconds([worker.pid]), cpu_seconds([database.pid])])
        assert client.submit("mine.total", n=count).wait().result["total"] == sum(
            n * n for n in range(count)
        )
        after = np.array([cpu_seconds([worker.pid]), cpu_seconds([database.pid])])
        return (after - before).sum() / count * 1000, (after - before)[1] / count * 1000

    def per_job(count: int) -> tuple[float, float]:
        _queue_jobs(mill, count)
        before = cpu_seconds([worker.pid, database.pid])
        while client.jobs(1, state="queued") or client.jobs(1, state="running"):
            time.sleep(0.5)
        memory = max(
            one.memory_info().rss for one in psutil.Process(worker.pid).children(recursive=True)
        )
        return (cpu_seconds([worker.pid, database.pid]) - before) / count * 1000, memory / 1e6

    per_chunk(100)
    (few, memory), (many, later) = per_job(500), per_job(10_000)
    yield _flat("CPU per one-chunk job, 10,000 queued", many, "500 queued", few, "ms")
    yield _flat(
        "A worker process's memory after those 10,000 jobs", later, "before them", memory, "MB"
    )
    (small, _), (large, in_database) = per_chunk(2000), per_chunk(100_000)
    yield _flat("CPU per chunk, 100,000 in one job", large, "2,000 in one job", small, "ms")
    yield Row("PostgreSQL's part of that", f"{in_database:.2f} ms")
    before = cpu_seconds([database.pid])
    time.sleep(10)
    yield Row(
        "PostgreSQL's CPU for each idle worker",
        f"{(cpu_seconds([database.pid]) - before) * 100:.1f} ms a second",
    )


def _job_list() -> Row:
    with scratch_mill(jobs="own_jobs", token="benchmark") as mill:
        mill.start("web", "--port", port := free_port())
        until(lambda: is_listening(port))
        page = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers={"Authorization": "Bearer benchmark"}
        )
        times = []
        for count in (100, 99_900):
            _queue_jobs(mill, count)
            times.append(
                1000 * wall_time(lambda: page.get("/?state=queued").raise_for_status(), 10)
            )
    return _flat("The dashboard's job list, 100,000 jobs", times[1], "100 jobs", times[0], "ms")


def _speed_up(family: str, kind: str, scale: int, **options: Any) -> Iterator[Row]:
    with scratch_mill(concurrency=1) as mill:
        client, times = mill.client(), []
        small, params = (
            dict(family_jobs(family, mill.folder / str(n), n))[kind] for n in (1, scale)
        )
        for workers in (1, 2):
            mill.start("worker")
            until(lambda n=workers: len(client.workers()) == n)
            client.submit(kind, **small | {"name": f"warm{workers}"}).wait()  # loads the libraries
            started = time.perf_counter()
            handle = client.submit(kind, **params | options | {"name": str(workers)}).wait()
            times.append(time.perf_counter() - started)
            if workers == 1 and family == "cars":
                working = sum(
                    chunk["finished_at"] - chunk["started_at"] for chunk in handle.chunks()
                )
                share = 100 * (1 - working / times[0])
                yield Row(
                    f"The engine's share of a {times[0]:.0f} s GA-BP job",
                    f"{share:.1f}%",
                    "",
                    "under 5%",
                    share < 5,
                )
    ratio = times[0] / times[1]
    yield Row(
        f"Two workers on {kind}",
        f"{times[1]:.1f} s ({ratio:.2f}x)",
        f"one worker {times[0]:.1f} s",
        "1.7x",
        ratio >= 1.7,
    )


def measure() -> Iterator[Row]:
    yield from _speed_up(
        "cars", "cars.train", 10, method="ga-bp", population=8000, generations=150, goal=0
    )
    yield from _speed_up("films", "films.similar", 20)
    yield from _speed_up("ctr", "ctr.train", 10)
    yield _job_list()
    with ExitStack() as stack:
        stack.callback((broker := Redis()).stop)
        stack.callback((database := PostgreSQL()).remove)
        urls = {"broker_url": broker.url, "database_url": database.new_database()}
        yield from _many(stack.enter_context(scratch_mill(jobs="own_jobs", **urls)), database)
