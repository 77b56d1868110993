"""`beat`."""

from nightmill.scheduler.beat import serve
from nightmill.storage.settings import Settings


def beat() -> None:
    serve(Settings())
