"""Every family's demo jobs through each interface, and the model server."""

import secrets
from collections.abc import Iterator
from pathlib import Path

import httpx
import pandas as pd

from benchmarks.harness import (
    Mill,
    Plan,
    Row,
    by_client,
    by_command,
    free_port,
    in_turn,
    is_listening,
    live_worker,
    scratch_mill,
    timed,
    until,
)
from nightmill.cli.demo import family_jobs
from nightmill.tasks.engine.catalogue import FAMILIES


def _by_http(api: httpx.Client, plan: Plan) -> None:
    name = secrets.token_hex(4)
    for kind, params in plan:
        paths = {key: Path(value) for key, value in params.items() if Path(str(value)).is_file()}
        files = {key: (path.name, path.read_bytes()) for key, path in paths.items()}
        form = {key: value for key, value in params.items() if key not in files}
        job = api.post("/api/jobs", data=form | {"job": kind, "name": name}, files=files).json()
        until(lambda j=job: api.get(f"/api/jobs/{j['id']}").json()["finished_at"], 600)
        assert api.get(f"/api/jobs/{job['id']}").json()["state"] == "succeeded"


def _family(family: str, mill: Mill, api: httpx.Client) -> Row:
    plan = family_jobs(family, mill.folder / family)
    command = timed(lambda: by_command(mill, plan))
    (cold,) = in_turn(command)
    with live_worker(mill):
        by_command(mill, plan, "default")  # loads the libraries, and leaves a model to serve
        live = in_turn(
            command, timed(lambda: by_client(mill, plan)), timed(lambda: _by_http(api, plan))
        )
    shown = "cold {}; live: command {}, Client {}, HTTP {}"
    return Row(f"{family}: the demo's jobs", shown.format(*(one.shown() for one in (cold, *live))))


def _serving(family: str, kind: str, mill: Mill, api: httpx.Client) -> Row:
    data = dict(family_jobs(family, mill.folder / family))[kind]["data"]
    records = pd.read_csv(data, dtype=str, keep_default_na=False).to_dict("records") * 9

    def milliseconds(count: int, repeats: int) -> float:
        path, body = f"/api/models/{family}/default/predict", {"records": records[:count]}
        request = timed(lambda: api.post(path, json=body).raise_for_status())
        return 1000 * in_turn(request, runs=repeats)[0].median

    one, many = in_turn(lambda: milliseconds(1, 100), lambda: milliseconds(1000, 5))
    measure = f"Model server, {family}: one record; a thousand"
    return Row(measure, f"{one.shown('ms')}; {many.shown('ms')}")


def measure() -> Iterator[Row]:
    with scratch_mill(token="benchmark") as mill:
        mill.start("web", "--port", port := free_port())
        until(lambda: is_listening(port))
        headers = {"Authorization": "Bearer benchmark"}
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120) as api:
            for family in FAMILIES:
                yield _family(family, mill, api)
            for kind in ("cars.predict", "ads.match", "ctr.predict"):
                yield _serving(kind.partition(".")[0], kind, mill, api)
