"""What travels between the family's steps, and what the registry keeps of a model."""

import json
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal

from nightmill import Artifact
from nightmill.tasks.engine.codec import Codec

Kind = Literal["category", "number", "date", "time", "clock", "list", "text"]
Settings = dict[str, float]
DROPPED, TRAIN, VALIDATE, JUDGE = range(4)  # the roles of rows


@dataclass(frozen=True)
class Columns:
    """What each column of a log holds."""

    label: str
    kinds: dict[str, Kind]  # of every column but the label, used or not
    identity: dict[str, Kind]  # the columns by which a row is recognised, and how they are read
    unused: dict[str, str]  # column: why
    time: str | None
    id: str | None
    trusts_id: bool  # if not, a repeated id is a repeat only when its other cells repeat too


@dataclass(frozen=True)
class Shape:
    """Encoded rows are codes, (row, slot). A field has one slot, or several if it is a list."""

    sizes: list[int]  # codes by field
    slots: list[int]  # slots by field
    ordered: list[bool]  # by field: are its codes buckets of a number?
    rows: int
    click_rate: float

    @property
    def offsets(self) -> list[int]:
        """By slot: where its field's codes start in a table of all fields."""
        starts = accumulate(self.sizes, initial=0)
        return [at for at, count in zip(starts, self.slots, strict=False) for _ in range(count)]


@dataclass(frozen=True)
class Trial:
    model: str
    settings: Settings
    seed: int = 0
    bfloat16: bool = False


@dataclass(frozen=True)
class Quality:
    auc: float | None
    log_loss: float
    calibration: float | None  # predicted clicks over actual clicks


@dataclass(frozen=True)
class Best:
    """A trial at its best epoch."""

    state: Artifact
    logits: Artifact  # of the validation rows
    epoch: float
    quality: Quality
    trees: int


@dataclass(frozen=True)
class Run:
    """How far a trial has come. A visit is one pass over one shard."""

    trial: Trial
    origin: Artifact | None = None  # weights to start from
    checkpoint: Artifact | None = None
    visits: int = 0
    curve: list[tuple[float, float]] = field(default_factory=list)  # epoch, validation loss
    best: Best | None = None
    ended: str | None = None  # why

    @property
    def loss(self) -> float:
        return self.best.quality.log_loss if self.best else float("inf")


@dataclass(frozen=True)
class Member:
    trial: Trial
    state: Artifact
    weight: float


@dataclass(frozen=True)
class Blend:
    """The logit of a click is the intercept plus the weighted sum of the members' logits."""

    members: list[Member]
    intercept: float
    learnt: Artifact  # the identities of the rows that it has trained on


@dataclass(frozen=True)
class Stored:
    columns: list[str]
    log: Columns
    fields: Artifact
    shape: Shape
    window: int  # see splitting.window_for
    served: Blend
    validated: Blend  # as it was before it also learnt the held-out rows

    @staticmethod
    def of(payload: dict[str, Any]) -> "Stored":
        model: Stored = Codec(Stored).loads(json.dumps(payload))
        return model
