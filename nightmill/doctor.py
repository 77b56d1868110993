"""Checks an installation, and says how to mend each fault."""

import io
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from nightmill.client import Client
from nightmill.scheduler import schedules
from nightmill.storage import files, ownership, schema, space
from nightmill.storage.database import Database
from nightmill.storage.deletion import Retention
from nightmill.storage.errors import DataError, NightmillError, near_match
from nightmill.storage.settings import EMBEDDED_BROKER, Settings
from nightmill.storage.store import Store
from nightmill.storage.urls import without_passwords
from nightmill.tasks.engine import catalogue, parameters
from nightmill.workers.app import app, configure

_WRITE_SECONDS = 5


@dataclass(frozen=True)
class Finding:
    check: str
    state: str  # ok, warning or failed
    detail: str
    remedy: str = ""


def examine(settings: Settings) -> Iterator[Finding]:
    urls = settings.database_url, settings.broker_url, settings.artifact_url

    def attempt(check: str, probe: Callable[[Settings], str], remedy: str) -> Finding:
        try:
            return Finding(check, "ok", without_passwords(probe(settings), *urls))
        except Exception as error:
            cause = without_passwords(str(error), *urls)
            return Finding(check, "failed", " ".join(cause.split()), remedy)

    database = attempt(
        "database", _database, "Start or free it, or correct NIGHTMILL_DATABASE_URL."
    )
    yield database
    yield attempt("broker", _broker, "Start Redis, or correct NIGHTMILL_BROKER_URL.")
    remedy = "Free some space, or correct NIGHTMILL_ARTIFACT_URL and its credentials."
    yield (artifacts := attempt("artifacts", _artifacts, remedy))
    yield attempt("configuration", _configuration, f"Edit {settings.config} or NIGHTMILL_JOBS.")
    if database.state == "ok":
        client = Client(**dict(settings))
        if artifacts.state == "ok":
            yield from _space(client.store)
        yield from _services(client)


def _database(settings: Settings) -> str:
    settings.make_home()
    with Database(settings.database_url, _WRITE_SECONDS).write() as connection:
        connection.execute(sa.update(schema.installation).values(id=schema.installation.c.id))
    return settings.database_url


def _broker(settings: Settings) -> str:
    with configure(app, settings).connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
    return "embedded" if settings.broker_url == EMBEDDED_BROKER else settings.broker_url


def _artifacts(settings: Settings) -> str:
    """With a draft, since an artifact would mark the store as this database's."""
    store, name = files.at(settings.artifact_url), f"drafts/{uuid.uuid4().hex}"
    files.write(store, name, io.BytesIO(b"nightmill doctor"))
    store.open(name).close()
    store.remove(name)
    return settings.artifact_url


def _space(store: Store) -> Iterator[Finding]:
    def listed(sizes: dict[str, int]) -> str:
        largest = sorted(sizes.items(), key=lambda pair: -pair[1])[:5]
        parts = ", ".join(f"{name} {size / 1e6:,.1f}" for name, size in largest)
        return f"{sum(sizes.values()) / 1e6:,.1f} MB" + (f" ({parts})" if parts else "")

    entries = store.artifacts.files.listing()
    tables, held = space.of_tables(store.db), space.of_artifacts(store.db, entries)
    yield Finding("space", "ok", f"database {listed(tables)}; artifacts {listed(held)}")
    try:
        ownership.check(store.artifacts.files, store.db, entries)
    except DataError as refusal:
        yield Finding("gc", "warning", "it cannot run", str(refusal))


def _configuration(settings: Settings) -> str:
    kinds, found, problems = (
        catalogue.all_jobs(settings),
        schedules.load(settings),
        catalogue.problems(settings),
    )
    sections = ("schedules", "sources", "webhook", "retention")
    Retention.of(settings)
    for section in settings.read_config().keys() - sections:
        problems.append(f"Unknown section [{section}]. {near_match(section, sections)}")
    for name, schedule in found.items():
        if isinstance(schedule, str):
            problems.append(f"Schedule {name}: {schedule}")
            continue
        for entry in schedule.entries:
            if entry.job not in kinds:
                problems.append(
                    f"Schedule {name}: no job '{entry.job}'. {near_match(entry.job, kinds)}"
                )
                continue
            known = parameters.all_fields(kinds[entry.job])
            problems += [
                f"Schedule {name}: {entry.job} has no '{key}'. {near_match(key, known)}"
                for key in entry.params
                if key.replace("-", "_") not in known
            ]
    if problems:
        raise NightmillError(" ".join(problems))
    return f"{len(kinds)} job kinds, {len(found)} schedules"


def _services(client: Client) -> Iterator[Finding]:
    if workers := client.workers():
        serving = ", ".join(f"{one['route']} ({one['slots']})" for one in workers)
        yield Finding("workers", "ok", f"serving {serving}")
    else:
        remedy = "Run `nightmill worker` or `nightmill up`. `nightmill run` starts its own."
        yield Finding("workers", "warning", "none is alive, so submitted jobs wait", remedy)
    if client.schedules.beat_is_alive():
        yield Finding("beat", "ok", "alive")
    else:
        detail = "not running: no schedules, webhook calls or daily gc"
        yield Finding("beat", "warning", detail, "Run `nightmill beat` or `nightmill up`.")
