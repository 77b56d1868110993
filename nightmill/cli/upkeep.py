"""`gc`, `doctor` and `migrate`."""

import sys
from dataclasses import asdict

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


def doctor(*, json: bool = False) -> None:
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
