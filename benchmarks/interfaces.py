"""Every family's demo jobs through each interface, at the demo's size and at ten times it."""

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd
import psutil

from benchmarks.harness import (
    Mill,
    Row,
    free_port,
    is_listening,
    scratch_mill,
    speed,
    until,
    wall_time,
)
from nightmill.cli.demo import family_jobs
from nightmill.storage import schema
from nightmill.tasks.engine.catalogue import FAMILIES

Plan = list[tuple[str, dict[str, Any]]]
_EMPTY_ROUTE = """
import sys, fastapi, uvicorn
app = fastapi.FastAPI()
@app.post("/")
def nothing(body: dict): return {}
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
"""


def _by_command(mill: Mill, plan: Plan, name: str) -> None:
    for kind, params in plan:
        words = []
        for key, value in params.items():
            option = f"--{key.replace('_', '-')}"
            values = value if isinstance(value, list | tuple) else [value]
            words += [option] if value is True else [w for one in values for w in (option, one)]
        mill.run("run", kind, *words, "--name", name)


def _by_client(mill: Mill, plan: Plan, name: str) -> list[Any]:
    client = mill.client()
    return [client.submit(kind, **params | {"name": name}).wait() for kind, params in plan]


def _by_http(api: httpx.Client, plan: Plan, name: str) -> None:
    for kind, params in plan:
        paths = {key: Path(value) for key, value in params.items() if Path(str(value)).is_file()}
        files = {key: (path.name, path.read_bytes()) for key, path in paths.items()}
        form = {key: value for key, value in params.items() if key not in files}
        job = api.post("/api/jobs", data=form | {"job": kind, "name": name}, files=files).json()
        until(lambda j=job: api.get(f"/api/jobs/{j['id']}").json()["finished_at"], 600)
        assert api.get(f"/api/jobs/{job['id']}").json()["state"] == "succeeded"


def _peak_memory(pid: int, stop: threading.Event, peak: list[int]) -> None:
    while not stop.wait(0.2):
        with suppress(psutil.Error):
            peak[0] = max(
                peak[0],
                *(one.memory_info().rss for one in psutil.Process(pid).children(recursive=True)),
            )


def _phases(mill: Mill, handles: list[Any]) -> str:
    """Wall time: the first chunk reads, a flow's last advance writes, and gaps are the engine's."""
    reading = busy = writing = whole = 0.0
    for handle in handles:
        with mill.client().store.db.read() as connection:
            job = connection.execute(schema.jobs.select().filter_by(id=handle.id)).one()
        spans = sorted((chunk["started_at"], chunk["finished_at"]) for chunk in handle.chunks())
        reach = spans[0][0]
        for start, end in spans:
            busy, reach = busy + max(0, end - max(start, reach)), max(reach, end)
        reading += spans[0][1] - spans[0][0]
        writing, whole = (
            writing + job.finished_at - reach,
            whole + job.finished_at - job.submitted_at,
        )
    phases = {
        "reading": reading,
        "compute": busy - reading,
        "engine": whole - busy - writing,
        "writing": writing,
    }
    return ", ".join(f"{phase} {seconds:.1f}" for phase, seconds in phases.items())


def _family(family: str, mill: Mill, api: httpx.Client) -> Iterator[Row]:
    small, large = (family_jobs(family, mill.folder / f"{family}{n}", n) for n in (1, 10))
    cold = wall_time(lambda: _by_command(mill, small, "default"), 1)
    worker = mill.start("worker")
    until(mill.client().workers)
    _by_client(mill, small, "warm-up")
    command = wall_time(lambda: _by_command(mill, small, "command"), 1)
    client = wall_time(lambda: _by_client(mill, small, "client"), 1)
    http = wall_time(lambda: _by_http(api, small, "http"), 1)
    times = f"cold {cold:.1f} s; live: command {command:.1f}, Client {client:.1f}, HTTP {http:.1f}"
    yield Row(f"{family}: the demo's jobs", times)

    stop, peak, started = threading.Event(), [0], time.perf_counter()
    threading.Thread(target=_peak_memory, args=(worker.pid, stop, peak), daemon=True).start()
    handles, took = _by_client(mill, large, "large"), time.perf_counter() - started
    stop.set()
    ours = f"{took:.1f} s ({_phases(mill, handles)}); {peak[0] / 1e9:.2f} GB a process"
    yield Row(f"{family}: ten times the input, by Client", ours)
    worker.terminate()
    worker.wait()


def _serving(mill: Mill, api: httpx.Client) -> Iterator[Row]:
    def latency(client: httpx.Client, path: str, body: Any, repeats: int = 300) -> float:
        times = [
            wall_time(lambda: client.post(path, json=body).raise_for_status(), 1)
            for _ in range(repeats)
        ]
        return 1000 * float(np.median(times))

    with ExitStack() as stack:
        empty = subprocess.Popen([sys.executable, "-c", _EMPTY_ROUTE, str(port := free_port())])
        stack.callback(empty.terminate)
        until(lambda: is_listening(port))
        bare = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}"))
        for family, kind in [
            ("cars", "cars.predict"),
            ("ads", "ads.match"),
            ("ctr", "ctr.predict"),
        ]:
            data = dict(family_jobs(family, mill.folder / f"{family}1"))[kind]["data"]
            records = (pd.read_csv(data, dtype=str, keep_default_na=False).to_dict("records") * 9)[
                :1000
            ]
            path, one = f"/api/models/{family}/default/predict", {"records": records[:1]}
            ours, theirs = latency(api, path, one), latency(bare, "/", one)
            yield speed(
                f"Model server, {family}: one record", ours, "an empty route", theirs, 0.5, "ms"
            )
            ours, theirs = (
                len(records) * 1000 / latency(c, p, {"records": records}, 10)
                for c, p in ((api, path), (bare, "/"))
            )
            yield Row(
                f"Model server, {family}: records a second, 1,000 a request",
                f"{ours:,.0f}",
                f"an empty route {theirs:,.0f}",
            )


def measure() -> Iterator[Row]:
    with scratch_mill(token="benchmark") as mill:
        mill.start("web", "--port", port := free_port())
        until(lambda: is_listening(port))
        headers = {"Authorization": "Bearer benchmark"}
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120) as api:
            for family in FAMILIES:
                yield from _family(family, mill, api)
            yield from _serving(mill, api)
