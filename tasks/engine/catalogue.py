"""The job kinds: the five families, and the modules that NIGHTMILL_JOBS names."""

import importlib
import os
import sys

from nightmill.storage.errors import NightmillError, NotFound, near_match
from nightmill.storage.settings import Settings
from nightmill.tasks.engine.flow import JOBS, AnyJob

FAMILIES = ("cars", "films", "borrowing", "ads", "ctr")


def _load_own_jobs(settings: Settings) -> None:
    for module in filter(None, map(str.strip, settings.jobs.split(","))):
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            importlib.import_module(module)
        except Exception as error:
            raise NightmillError(
                f"Cannot import '{module}', which NIGHTMILL_JOBS names: {error!r}"
            ) from error


def all_jobs(settings: Settings) -> dict[str, AnyJob]:
    for family in FAMILIES:
        importlib.import_module(f"nightmill.tasks.{family}.jobs")
    _load_own_jobs(settings)
    return dict(JOBS)


def find_job(settings: Settings, kind: str) -> AnyJob:
    family = kind.partition(".")[0]
    if family in FAMILIES:
        importlib.import_module(f"nightmill.tasks.{family}.jobs")
    if kind not in JOBS:
        _load_own_jobs(settings)
    if kind not in JOBS:
        raise NotFound(f"There is no job '{kind}'. {near_match(kind, all_jobs(settings))}")
    return JOBS[kind]
