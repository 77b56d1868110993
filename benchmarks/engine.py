"""The cost of a chunk, and of a job from cold."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from celery import chain, chord

from benchmarks.harness import (
    Mill,
    PostgreSQL,
    Redis,
    Row,
    cpu_seconds,
    in_turn,
    live_worker,
    scratch_mill,
    speed,
    timed,
)
from nightmill import Client

PREFECT = Path(sys.prefix, "prefect", "bin", "python")
SHAPES = {"1,000 fanned out": ("mine.total", 1000), "200 in sequence": ("mine.sequence", 200)}


def _per_chunk(submit: Callable[[], Callable[[], int]], n: int, pids: list[int]) -> float:
    """The milliseconds of CPU of these processes and of submission. `submit` gives a waiter."""
    before, started = cpu_seconds(pids), time.process_time()
    total = submit()
    submitting = time.process_time() - started
    assert total() == sum(i * i for i in range(n))
    return (cpu_seconds(pids) - before + submitting) / n * 1000


def _our_job(client: Client, kind: str, n: int) -> Callable[[], int]:
    handle = client.submit(kind, n=n)
    return lambda: handle.wait().result["total"]


def _celery_job(kind: str, n: int) -> Callable[[], int]:
    from benchmarks import engine_peers as peer

    if kind == "mine.total":
        return chord(peer.square.s(i) for i in range(n))(peer.add_up.s()).get
    return chain(peer.add_square.s(0, 0), *(peer.add_square.s(i) for i in range(1, n)))().get


def _prefect(mill: Mill) -> None:
    """A flow of one task, with its local server. Telemetry is off."""
    quiet = {
        "PREFECT_HOME": str(mill.folder / "prefect"),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120",
        "PREFECT_LOGGING_LEVEL": "ERROR",
        "DO_NOT_TRACK": "1",
    }
    command = [PREFECT, "-P", Path(__file__).with_name("engine_peers.py"), "1"]
    subprocess.run(command, env=os.environ | quiet, check=True, capture_output=True)


def _chunks(stack: ExitStack) -> Iterator[Row]:
    stack.callback((broker := Redis()).stop)
    stack.callback((database := PostgreSQL()).remove)
    os.environ["PEER_REDIS"] = broker.url
    command = [sys.executable, "-m", "celery", "-q", "-A", "benchmarks.engine_peers", "worker"]
    options = ["-c", "2", "--without-gossip", "--without-mingle"]
    stack.callback((celery := subprocess.Popen([*command, *options], stderr=-3)).terminate)
    for title, url in [("SQLite", ""), ("PostgreSQL", database.new_database())]:
        settings = {"jobs": "own_jobs", "broker_url": broker.url, "database_url": url}
        with scratch_mill(**settings, concurrency=2) as mill, live_worker(mill) as worker:
            ours = [worker.pid, broker.process.pid, *([database.pid] if url else [])]
            sides = {
                partial(_our_job, mill.client()): ours,
                _celery_job: [celery.pid, broker.process.pid],
            }
            for shape, (kind, n) in SHAPES.items():
                each = [partial(_per_chunk, partial(job, kind, n), n, sides[job]) for job in sides]
                in_turn(*each, runs=1)
                mine, theirs = in_turn(*each)
                peer = f"Celery {'chord' if 'fanned' in shape else 'chain'}"
                yield speed(f"CPU per chunk, {shape}, {title}", mine, peer, theirs, 1, "ms")


def measure() -> Iterator[Row]:
    with ExitStack() as stack:
        yield from _chunks(stack)
    with scratch_mill(jobs="own_jobs") as mill:
        both = timed(lambda: mill.run("run", "mine.total", "--n", 1)), timed(lambda: _prefect(mill))
        in_turn(*both, runs=1)  # which makes their databases
        ours, theirs = in_turn(*both)
        yield speed("A trivial job from cold", ours, "Prefect", theirs, 4)
