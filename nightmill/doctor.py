"""Checks an installation, and says how to mend each fault."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nightmill.client import Client
from nightmill.scheduler import schedules
from nightmill.storage.artifacts import Artifacts
from nightmill.storage.errors import NightmillError, near_match, without_passwords
from nightmill.storage.settings import EMBEDDED_BROKER, Settings
from nightmill.tasks import catalogue, params


@dataclass(frozen=True)
class Finding:
    check: str
    state: str  # ok, warning or failed
    detail: str
    remedy: str = ""


def examine(settings: Settings) -> Iterator[Finding]:
    def attempt(check: str, probe: Callable[[Settings], str], remedy: str) -> Finding:
        try:
            return Finding(check, "ok", without_passwords(probe(settings)))
        except Exception as error:
            cause = without_passwords(str(error))
            return Finding(check, "failed", " ".join(cause.split()), remedy)

    database = attempt("database", _database, "Start it, or correct NIGHTMILL_DATABASE_URL.")
    yield database
    yield attempt("broker", _broker, "Start Redis, or correct NIGHTMILL_BROKER_URL.")
    remedy = "Free some space, or correct NIGHTMILL_ARTIFACT_URL and its credentials."
    yield attempt("artifacts", _artifacts, remedy)
    yield attempt("configuration", _configuration, f"Edit {settings.config} or NIGHTMILL_JOBS.")
    if database.state == "ok":
        yield from _services(Client(**dict(settings)))


def _database(settings: Settings) -> str:
    Client(**dict(settings))
    return settings.database_url


def _broker(settings: Settings) -> str:
    from nightmill.workers.app import app, configure

    with configure(app, settings).connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
    return "embedded" if settings.broker_url == EMBEDDED_BROKER else settings.broker_url


def _artifacts(settings: Settings) -> str:
    store = Artifacts(settings.artifact_url)
    store.get_bytes(store.put_bytes(b"nightmill doctor"))
    return settings.artifact_url


def _configuration(settings: Settings) -> str:
    kinds, found, problems = catalogue.all_jobs(settings), schedules.load(settings), []
    sections = ("schedules", "sources", "webhook")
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
            known = params.all_fields(kinds[entry.job])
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
