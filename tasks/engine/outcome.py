"""What a flow returns: its result, tables, model and report, all as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nightmill.storage.reading.record import Reading
from nightmill.storage.references import Artifact
from nightmill.storage.registry import NewModel
from nightmill.tasks.models.versions import ModelUsed
from nightmill.tasks.reports import Report


@dataclass(frozen=True)
class Rows:
    """A table's parts. With `partition_by`, its `latest_` view keeps each value's newest rows."""

    parts: Sequence[Artifact]
    partition_by: str | None = None
    partition: str | None = None  # one that this run replaces even if it has no rows
    built_in: bool = False  # a family's table is written only on purpose


@dataclass(frozen=True)
class Outcome:
    """`tables` lists each table's parts, stored with `artifacts().put_frame`.

    The engine adds `reading`, `model_used` and the registry's verdict (`model`) to the result.
    """

    result: Any = None
    tables: Mapping[str, Sequence[Artifact] | Rows] = field(default_factory=dict)
    model: NewModel | None = None
    report: Report | None = None
    reading: Sequence[Reading] = ()
    model_used: ModelUsed | None = None
