"""`gc`, `doctor` and `migrate`."""

import socket
import sys
from dataclasses import asdict
from typing import Literal

from nightmill.cli import display
from nightmill.client import Client
from nightmill.doctor import examine
from nightmill.storage import cleanup
from nightmill.storage.settings import Settings


def gc(
    *, days: float | None = None, failed: bool = False, dry_run: bool = False, json: bool = False
) -> None:
    """Remove old chunks, logs and unreferenced artifacts. Result rows and models always stay.

    Args:
        days: Keep what is younger. NIGHTMILL_RETENTION_DAYS (30) by default.
        failed: Also remove the chunks of old failed and cancelled jobs; `retry` then starts over.
        dry_run: Only count.
    """
    removed = cleanup.collect(Client().store, days and max(days, 0), failed, dry_run)
    if json:
        display.print_json(removed)
    else:
        print(
            f"{'Would remove' if dry_run else 'Removed'} {removed['chunks']:,} chunks, "
            f"{removed['logs']:,} log lines and {removed['artifacts']:,} artifacts "
            f"({removed['bytes'] / 1e6:,.1f} MB)."
        )


def doctor(*, service: Literal["worker", "beat"] | None = None, json: bool = False) -> None:
    """Check the database, broker, artifact store, configuration, workers and beat.

    Args:
        service: A health check: only whether beat, or a worker on this host, is alive.
    """
    if service == "beat":
        sys.exit(not Client().schedules.beat_is_alive())
    if service == "worker":
        hosts = [worker["name"].partition("@")[2] for worker in Client().workers()]
        sys.exit(socket.gethostname() not in hosts)
    findings = list(examine(Settings()))
    if json:
        display.print_json([asdict(finding) for finding in findings])
    else:
        for one in findings:
            display.say(f"{one.state:8} {one.check:14} {one.detail}")
            if one.remedy:
                display.say(f"{'':23} {one.remedy}")
    sys.exit(any(finding.state == "failed" for finding in findings))


def migrate() -> None:
    Client()  # opening the database migrates it
    print("The database is up to date.")
