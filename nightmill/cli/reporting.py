"""`report`."""

import sys
from pathlib import Path

from nightmill.client import Client
from nightmill.web.report import offline_page


def report(id: str, *, out: Path) -> None:
    out.write_text(offline_page(Client().job(id)), encoding="utf-8")
    print(f"Wrote {out}", file=sys.stderr)
