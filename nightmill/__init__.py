"""Batch machine-learning jobs on Celery."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nightmill.client import Client as Client
    from nightmill.client import JobFailed as JobFailed
    from nightmill.storage.errors import DataError as DataError
    from nightmill.storage.reading.source import File as File
    from nightmill.storage.reading.source import Table as Table
    from nightmill.storage.references import Artifact as Artifact
    from nightmill.tasks.context import artifacts as artifacts
    from nightmill.tasks.context import log as log
    from nightmill.tasks.context import metric as metric
    from nightmill.tasks.context import progress as progress
    from nightmill.tasks.context import read as read
    from nightmill.tasks.context import this_job as this_job
    from nightmill.tasks.flow import gather as gather
    from nightmill.tasks.flow import job as job
    from nightmill.tasks.flow import step as step
    from nightmill.tasks.outcome import Outcome as Outcome

# Loaded on first use, so that `nightmill --help` does not wait for the database libraries.
_HOMES = {
    "client": ("Client", "JobFailed"),
    "storage.references": ("Artifact",),
    "storage.errors": ("DataError",),
    "storage.reading.source": ("File", "Table"),
    "tasks.context": ("artifacts", "log", "metric", "progress", "read", "this_job"),
    "tasks.flow": ("gather", "job", "step"),
    "tasks.outcome": ("Outcome",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"nightmill.{module}"), name)
    raise AttributeError(f"module 'nightmill' has no attribute '{name}'")
