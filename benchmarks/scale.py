"""A second worker, the largest jobs, and many chunks."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv

from benchmarks.ctr import generated_log
from benchmarks.films_similar import COLUMNS, douban
from benchmarks.harness import (
    Mill,
    Plan,
    PostgreSQL,
    Redis,
    Row,
    by_client,
    cpu_seconds,
    in_turn,
    live_worker,
    real_file,
    scratch_mill,
    speed,
    timed,
)
from nightmill.tasks.cars.demo import listings


def _second_worker(title: str, plan: Plan) -> Row:
    with ExitStack() as stack:
        one, two = (stack.enter_context(scratch_mill(concurrency=1)) for _ in range(2))
        for mill in (one, two, two):
            stack.enter_context(live_worker(mill))
        both = timed(lambda: by_client(two, plan)), timed(lambda: by_client(one, plan))
        in_turn(*both, runs=1)  # loads the libraries
        pair, alone = in_turn(*both)
    return speed(f"Two workers on {title}", pair, "one worker", alone, 1.7)


def _largest(title: str, kind: str, **params: object) -> Row:
    with scratch_mill() as mill, live_worker(mill) as worker:
        job, started, peak = mill.client().submit(kind, **params), time.monotonic(), 0
        while not job.summary()["finished_at"]:
            with suppress(psutil.NoSuchProcess):
                peak = max([peak, *(p.memory_info().rss for p in worker.children(recursive=True))])
            time.sleep(0.05)
        seconds, work = time.monotonic() - started, job.wait().details()["work"]
    ours = f"{work['parallelism']:.1f} ({work['seconds']:.0f} s over "
    ours += f"{work['critical_path_seconds']:.0f}); {seconds:.0f} s; {peak / 1e9:.2f} GB"
    return Row(
        f"{title}: work over critical path; time; a process's memory",
        ours,
        "",
        "8",
        work["parallelism"] >= 8,
    )


def _generate_films(path: Path, count: int) -> Path:
    """Each synopsis is the first half of one real one and the second of another."""
    texts, rng = douban().synopsis.tolist(), np.random.default_rng(0)
    halves = [(texts[a], texts[b]) for a, b in rng.integers(0, len(texts), (count, 2))]
    mixed = [a[: len(a) // 2] + b[len(b) // 2 :] for a, b in halves]
    pd.DataFrame({"id": range(count), "synopsis": mixed}).to_csv(path, index=False)
    return path


def _generate_log(path: Path, parts: int, rows: int) -> Path:
    with path.open("wb") as out:
        for part in range(parts):
            options = pyarrow.csv.WriteOptions(include_header=not part)
            pyarrow.csv.write_csv(pa.Table.from_pandas(generated_log(rows, part)), out, options)
    return path


def _many_chunks(mill: Mill, database: PostgreSQL) -> Iterator[Row]:
    def milliseconds(count: int, *pids: int) -> float:
        job = timed(
            lambda: by_client(mill, [("mine.total", {"n": count})]), lambda: cpu_seconds(list(pids))
        )
        return job() / count * 1000

    with live_worker(mill) as worker:
        few, many, in_database, idle = in_turn(
            lambda: milliseconds(1000, worker.pid, database.pid),
            lambda: milliseconds(10_000, worker.pid, database.pid),
            lambda: milliseconds(1000, database.pid),
            lambda: 250 * timed(lambda: time.sleep(4), lambda: cpu_seconds([database.pid]))(),
        )
    peer, is_flat = f"1,000 in one job {few.shown('ms')}", many.median < 1.3 * few.median
    yield Row("CPU per chunk, 10,000 in one job", many.shown("ms"), peer, "within 30%", is_flat)
    shown = f"{in_database.shown('ms')}; {idle.shown('ms')}"
    yield Row("PostgreSQL's CPU: for a chunk; for a second of an idle worker", shown)


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        path = stack.enter_context(scratch_mill()).folder / "generated.csv"
        films = {"data": real_file("films/douban_9216.csv"), **COLUMNS}
        yield _second_worker("9,216 films", [("films.similar", films)])
        log = {"data": _generate_log(path, 1, 250_000), "label": "click"}
        yield _second_worker("250,000 impressions", [("ctr.train", log)])
        data = _generate_films(path, 92_160)
        yield _largest("92,160 films", "films.similar", data=data, id="id", text="synopsis")
        _generate_log(path, 10, 1_000_000)
        yield _largest("Ten million impressions", "ctr.train", **log)
        listings(500_000).to_csv(path, index=False)
        yield _largest("500,000 cars", "cars.train", data=path, target="售价")
        stack.callback((broker := Redis()).stop)
        stack.callback((database := PostgreSQL()).remove)
        urls = {"broker_url": broker.url, "database_url": database.new_database()}
        with scratch_mill(jobs="own_jobs", **urls) as mill:
            yield from _many_chunks(mill, database)
