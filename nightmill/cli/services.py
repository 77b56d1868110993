"""Commands that keep running."""

import os
import re
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightmill import processes
from nightmill.storage.errors import DataError
from nightmill.storage.settings import Settings
from nightmill.storage.store import Store
from nightmill.tasks.engine.parameters import QUEUE_NAME

LOOPBACK = "127.0.0.1"


def worker(*, queue: list[str] | None = None, concurrency: int | None = None) -> None:
    """Run chunks.

    Args:
        queue: A queue to serve, such as gpu; repeat for more. `default` if none is given.
        concurrency: Chunks at a time. By default the usable cores, with 1 GB of memory for each.
    """
    from nightmill.workers.worker import serve

    queues = queue or ["default"]
    for name in queues:
        if not re.fullmatch(QUEUE_NAME, name):
            raise DataError(f"'{name}' cannot name a queue. Use letters, digits, - and _.")
    given: dict[str, Any] = {} if concurrency is None else {"concurrency": concurrency}
    settings = Settings(**given)
    print(f"Worker: {settings.concurrency} processes for {', '.join(queues)}", flush=True)
    serve(settings, queues)


def flower(*, port: int = 5555, host: str = LOOPBACK) -> None:
    """Watch chunks and workers in Flower. Log in as `nightmill` with the token."""
    from nightmill.workers.flower import USER, serve

    _check_free(host, port, "--port")
    settings = Settings()
    print(f"Flower: http://{host}:{port} (user {USER}; {_token_place(settings)})", flush=True)
    serve(settings, host, port)


def beat() -> None:
    from nightmill.scheduler.beat import serve

    serve(Settings())


def web(*, port: int = 8000, host: str = LOOPBACK) -> None:
    import uvicorn

    from nightmill.client import Client
    from nightmill.web.app import create_app

    _check_free(host, port, "--port")
    client = Client()
    app = create_app(client)
    print(f"Dashboard: http://{host}:{port} ({_token_place(client.store.settings)})", flush=True)
    uvicorn.run(app, host=host, port=port, log_level="warning", timeout_graceful_shutdown=3)


def demo(*, folder: Path = Path("nightmill-demo")) -> None:
    """Run every family on generated data. Inputs, database and reports go into FOLDER."""
    from nightmill.demo import run_demo

    run_demo(folder.absolute())


def _token_place(settings: Settings) -> str:
    settings.login_token()  # which makes the file
    place = "NIGHTMILL_TOKEN" if settings.token else settings.home / "token"
    return f"the password is in {place}"


def _check_free(host: str, port: int, option: str) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise DataError(
            f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}. Is nightmill "
            f"running already? If not, choose another with {option}."
        ) from None


def up(*, port: int = 8000, flower_port: int = 5555, host: str = LOOPBACK) -> None:
    """Workers, beat, Flower and the web server together. One that dies is started again."""
    settings = Settings()
    Store(settings)  # a bad database stops here, and not in four children
    _check_free(host, port, "--port")
    _check_free(host, flower_port, "--flower-port")
    if port == flower_port:
        raise DataError("--port and --flower-port must differ.")
    environment = settings.environment()
    if "flower_url" not in settings.model_fields_set:
        environment["NIGHTMILL_FLOWER_URL"] = f"http://{host}:{flower_port}"
    commands = [
        ("worker",),
        ("beat",),
        ("web", f"--port={port}", f"--host={host}"),
        ("flower", f"--port={flower_port}", f"--host={host}"),
    ]
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    children = {c: processes.start("nightmill", *c, environment=environment) for c in commands}
    started = dict.fromkeys(commands, time.monotonic())
    try:
        with suppress(KeyboardInterrupt):
            while True:
                time.sleep(0.2)
                for command, child in children.items():
                    if child.poll() is not None and time.monotonic() - started[command] > 5:
                        print(f"{command[0]} stopped; starting it again", file=sys.stderr)
                        processes.stop(child)
                        children[command] = processes.start(
                            "nightmill", *command, environment=environment
                        )
                        started[command] = time.monotonic()
    finally:
        processes.stop(*children.values())
