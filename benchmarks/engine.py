"""The cost of a chunk, of starting up, and of reading and writing a million rows."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa

from benchmarks.harness import (
    Mill,
    PostgreSQL,
    Redis,
    Row,
    best_time,
    cpu_seconds,
    scratch_mill,
    speed,
    until,
    wall_time,
)
from nightmill.storage import history
from nightmill.storage.database import driver
from nightmill.storage.reading import sheet, source
from nightmill.storage.results.loading import Load

PREFECT = Path(sys.prefix, "prefect", "bin", "python")
SHAPES = {"1,000 fanned out": ("mine.total", 1000), "200 in sequence": ("mine.sequence", 200)}
MILLION = 1_000_000


def _milliseconds_each(work: Callable[[], object], count: int, pids: list[int]) -> float:
    """The CPU of these processes and their children. The caller adds its own for submitting."""

    def once() -> float:
        before = cpu_seconds(pids)
        submitting = work()
        return (cpu_seconds(pids) - before + submitting) / count * 1000

    once()
    return min(once(), once())


def _ours(mill: Mill, servers: list[int]) -> dict[str, float]:
    worker, client = mill.start("worker"), mill.client()
    until(client.workers)

    def run(kind: str, n: int) -> float:
        started = time.process_time()
        handle = client.submit(kind, n=n)
        submitting = time.process_time() - started
        assert handle.wait().result == {"total": sum(i * i for i in range(n))}
        return submitting

    pids = [worker.pid, *servers]
    found = {s: _milliseconds_each(lambda a=a: run(*a), a[1], pids) for s, a in SHAPES.items()}
    mill.close()
    return found


def _celery(broker: Redis) -> dict[str, float]:
    from celery import chain, chord

    os.environ["PEER_REDIS"] = broker.url
    from benchmarks import engine_peers as peer

    command = [sys.executable, "-m", "celery", "-q", "-A", peer.__name__, "worker", "-c", "2"]
    worker = subprocess.Popen(
        [*command, "--without-gossip", "--without-mingle"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )

    def run(kind: str, n: int) -> float:
        started = time.process_time()
        if kind == "mine.total":
            result = chord(peer.square.s(i) for i in range(n))(peer.add_up.s())
        else:
            result = chain(peer.add_square.s(0, 0), *(peer.add_square.s(i) for i in range(1, n)))()
        submitting = time.process_time() - started
        assert result.get(120) == sum(i * i for i in range(n))
        return submitting

    try:
        pids = [worker.pid, broker.process.pid]
        return {s: _milliseconds_each(lambda a=a: run(*a), a[1], pids) for s, a in SHAPES.items()}
    finally:
        worker.terminate()
        worker.wait()


def _prefect(mill: Mill, tasks: int) -> tuple[float, float]:
    """Wall and CPU seconds of a flow with its local server. Telemetry is off."""
    quiet = {
        "PREFECT_HOME": str(mill.folder / "prefect"),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",
        "PREFECT_LOGGING_LEVEL": "ERROR",
        "DO_NOT_TRACK": "1",
    }
    script = [PREFECT, "-P", Path(__file__).with_name("engine_peers.py"), str(tasks)]
    before, started = psutil.cpu_times(), time.perf_counter()  # the machine's, to count the server
    subprocess.run(script, env=os.environ | quiet, check=True, capture_output=True)
    after = psutil.cpu_times()
    return time.perf_counter() - started, after.user + after.system - before.user - before.system


def _chunks(broker: Redis, database: PostgreSQL) -> Iterator[Row]:
    import own_jobs  # noqa: F401

    theirs = _celery(broker)
    for title, url in [("SQLite", ""), ("PostgreSQL", database.new_database())]:
        with scratch_mill(
            jobs="own_jobs", broker_url=broker.url, database_url=url, concurrency=2
        ) as mill:
            ours = _ours(mill, [broker.process.pid, *([database.pid] if url else [])])
        for shape, cost in ours.items():
            peer = f"Celery {'chord' if 'fanned' in shape else 'chain'}"
            yield speed(
                f"CPU per chunk, {shape}, Redis and {title}", cost, peer, theirs[shape], 2, "ms"
            )
    with scratch_mill(jobs="own_jobs") as mill:
        mill.run("migrate")
        cold = wall_time(lambda: mill.run("run", "mine.total", "--n", 1))
        if PREFECT.exists():
            _prefect(mill, 1)  # makes its database, as `migrate` made ours
            (wall, base), (_, many) = _prefect(mill, 1), _prefect(mill, 1001)
            yield speed("A trivial job from cold, embedded", cold, "Prefect", wall, 4)
            cost = ours["1,000 fanned out"]
            yield speed(
                "CPU per chunk, fanned out, Redis and PostgreSQL",
                cost,
                "Prefect",
                many - base,
                10,
                "ms",
            )


def _start_up() -> Iterator[Row]:
    imports = [sys.executable, "-c", "import sqlalchemy; from celery import Celery"]
    base = wall_time(lambda: subprocess.run(imports, check=True), 5)
    with scratch_mill() as mill:
        (mill.folder / "in.csv").write_text("Year,Price\n2020,5\n")
        for command in ("--help", "jobs", "submit cars.train --data in.csv --target Price"):
            took = wall_time(lambda c=command: mill.run(*c.split()), 5)
            yield speed(
                f"`nightmill {command.split()[0]}`",
                took,
                "importing SQLAlchemy and Celery",
                base,
                0.5,
            )


def _reading() -> Row:
    from nightmill.tasks.cars.demo import listings

    with scratch_mill() as mill:
        store, path = mill.client().store, mill.folder / "generated.csv"
        frame = pd.concat([listings(MILLION // 10)] * 10)
        frame.assign(售价=np.random.default_rng(0).lognormal(2, 1, MILLION).round(2)).to_csv(
            path, index=False
        )
        table = source.snapshot(store, path, source.ReadOptions(), {})

        def ours() -> float:
            found = sheet.read(store.artifacts, table)
            found.numbers("排量"), found.dates("上牌时间"), found.text("名称")
            return found.numbers("表显里程").sum() + found.numbers("售价").sum()

        def theirs() -> float:
            found = pd.read_csv(path, dtype={"编号": str})
            pd.to_datetime(found["上牌时间"], format="%Y年%m月")
            return (
                found["表显里程"].str.removesuffix("万公里").astype(float).sum() * 1e4
                + found["售价"].sum()
            )

        assert np.isclose(ours(), theirs())
        return speed(
            "Reading and typing a million rows", best_time(ours), "pandas", best_time(theirs), 0.5
        )


def _writing(title: str, url: str) -> Row:
    prices = np.random.default_rng(0).lognormal(2, 1, MILLION).round(4)
    frame = pd.DataFrame(
        {
            "record_id": np.arange(MILLION).astype(str),
            "price": prices,
            "low": prices,
            "high": prices,
            "model_version": 1,
        }
    )
    stamp = {"name": "default", "as_of": "2025-01-01 00:00:00", "row_number": np.arange(MILLION)}
    with scratch_mill(jobs="own_jobs", database_url=url) as mill:
        client, arrow = mill.client(), pa.Table.from_pandas(frame)
        whole = frame.assign(job_id="0123456789ab", **stamp)
        ready = (
            list(whole.itertuples(index=False, name=None))
            if not url
            else whole.to_csv(index=False, header=False)
        )

        def ours() -> None:
            job_id = client.submit("mine.total").id
            with client.store.db.write() as connection:
                load = Load("car_prices", [arrow], built_in=True)
                load.write(connection, history.job(connection, job_id))

        def theirs() -> None:
            with client.store.db.write() as connection:
                cursor = driver(connection).cursor()
                if url:
                    with cursor.copy("COPY car_prices FROM STDIN (FORMAT csv)") as copy:
                        copy.write(ready)
                else:
                    cursor.executemany(
                        f"INSERT INTO car_prices VALUES ({','.join('?' * 9)})", ready
                    )

        peer = wall_time(theirs, 1)
        return speed(
            f"Writing a million result rows, {title}",
            wall_time(ours, 1),
            "COPY" if url else "executemany",
            peer,
            0.5,
        )


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        stack.callback((broker := Redis()).stop)
        stack.callback((database := PostgreSQL()).remove)
        yield from _chunks(broker, database)
        yield from _start_up()
        yield _reading()
        yield _writing("SQLite", "")
        yield _writing("PostgreSQL", database.new_database())
