"""The job kinds: the five families, and the modules that NIGHTMILL_JOBS names."""

import hashlib
import importlib
import os
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

from nightmill.storage.errors import NightmillError, NotFound, near_match
from nightmill.storage.settings import Settings
from nightmill.tasks.flow import JOBS, Job

VERSION = version("nightmill")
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


def all_jobs(settings: Settings) -> dict[str, Job]:
    for family in FAMILIES:
        importlib.import_module(f"nightmill.tasks.{family}.jobs")
    _load_own_jobs(settings)
    return dict(JOBS)


def find_job(settings: Settings, kind: str) -> Job:
    family = kind.partition(".")[0]
    if family in FAMILIES:
        importlib.import_module(f"nightmill.tasks.{family}.jobs")
    if kind not in JOBS:
        _load_own_jobs(settings)
    if kind not in JOBS:
        raise NotFound(f"There is no job '{kind}'. {near_match(kind, all_jobs(settings))}")
    return JOBS[kind]


@cache
def code_version(job: Job) -> str:
    """The release, and a hash of the family's folder or of the user's module."""
    path = Path(job.flow.__code__.co_filename)
    is_family = job.flow.__module__.startswith("nightmill.tasks.")
    files = sorted(path.parent.glob("*.py")) if is_family else [path]
    source = b"".join(file.read_bytes() for file in files if file.is_file())
    return f"{VERSION}+{hashlib.sha256(source).hexdigest()[:8]}"
