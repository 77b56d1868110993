"""`nightmill schedules`."""

import sys
from typing import Annotated

from cyclopts import App, Parameter

from nightmill.cli import display
from nightmill.client import Client

app = App(name="schedules", help="List, pause, resume, run and backfill schedules.")


@app.default
def listing(*, json: bool = False) -> None:
    client = Client()
    schedules = client.schedules.list()
    if json:
        display.print_json(schedules)
        return
    rows = []
    for one in schedules:
        upcoming = (
            "paused" if one["paused"] else "\n".join(due.replace("T", " ") for due in one["next"])
        )
        last = one["last"] and f"{one['last']['state']} ({one['last']['id']})"
        notes = [one["error"], one["last"] and one["last"]["error"], one["note"]]
        jobs = "\n".join(one["jobs"])
        rows.append(
            [one["name"], jobs, one["in_words"], upcoming, last, " ".join(filter(None, notes))]
        )
    display.print_table(["name", "jobs", "when", "next", "last", "notes"], rows)
    for problem in client.schedules.problems():
        if problem.kind not in ("schedule", "failed", "beat"):  # which are said above or below
            display.say(problem.text)
    if not schedules:
        print(f"Add schedules to {client.store.settings.config}", file=sys.stderr)
    elif not client.schedules.beat_is_alive():
        print("No beat is running, so none will start. Run `nightmill up`.", file=sys.stderr)


@app.command
def pause(name: str) -> None:
    """Launch nothing until `resume`. The times in between are never run."""
    Client().schedules.pause(name)
    display.say(f"{name} is paused.")


@app.command
def resume(name: str) -> None:
    """Continue from the next due time."""
    Client().schedules.resume(name)
    display.say(f"{name} is running again.")


@app.command(alias="run-now")
def run(name: str, *, json: bool = False) -> None:
    """Submit a schedule's jobs now, and print their ids."""
    ids = Client().schedules.run_now(name)
    display.print_json(ids) if json else print("\n".join(ids))


@app.command
def backfill(
    name: str,
    start: Annotated[str, Parameter(alias="--from")],
    end: Annotated[str, Parameter(alias="--to")],
    *,
    dry_run: bool = False,
    force: bool = False,
    json: bool = False,
) -> None:
    """Run each due time from START to END, inclusive, that has no run or a failed one.

    --force does so even if the input does not depend on the date.
    """
    runs = Client().schedules.backfill(name, start, end, dry_run, force)
    if json:
        display.print_json(runs)
    else:
        rows = ([one["due"], one["action"], " ".join(one["jobs"])] for one in runs)
        display.print_table(["due", "action", "jobs"], rows)
