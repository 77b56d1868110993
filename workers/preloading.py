"""Loads the libraries of built-in jobs, in processes that will run nothing else."""

import gc
import importlib
import sys
from contextlib import suppress

from nightmill.tasks.engine import catalogue


def preload(kind: str) -> None:
    """Once, before a temporary worker forks, and not in each of its processes in turn.

    A user's job gets none, since a step's `threads` must be set before numpy loads.
    """
    if catalogue.is_built_in(kind):
        gc.disable()
        load_lightgbm_alone()
        importlib.import_module(f"nightmill.tasks.{kind.partition('.')[0]}.flows")
        importlib.import_module("nightmill.storage.results.loading")
        gc.enable()


def load_lightgbm_alone() -> None:
    """Where it finds scikit-learn, it takes half a second more for classes that we do not use."""
    if "sklearn" not in sys.modules:
        sys.modules["sklearn"] = None  # type: ignore[assignment]
        with suppress(OSError):  # it lacks libgomp, which the jobs that need it will say
            importlib.import_module("lightgbm")
        del sys.modules["sklearn"]
