"""What the car flows and their steps pass each other."""

from dataclasses import dataclass, field
from typing import Any, Literal

from nightmill.storage.reading.record import Reading
from nightmill.storage.references import Artifact

Method = Literal["linear", "bp", "ga-bp", "ensemble"]
MemberKind = Literal["linear", "network", "trees", "embedding", "kernel"]

# name: (default, least, most). The genetic algorithm searches between the two, by ratios.
SETTINGS = {
    "penalty": (1.0, 0.2, 5.0),
    "tree_rate": (0.05, 0.02, 0.12),
    "leaves": (24.0, 6.0, 96.0),
    "leaf_rows": (6.0, 2.0, 40.0),
    "column_share": (0.4, 0.15, 1.0),
    "decay": (1.0, 0.2, 4.0),
    "dropout": (0.15, 0.04, 0.45),
    "rate": (0.01, 0.003, 0.03),
    "noise": (2.0, 0.7, 6.0),
    "nearness": (0.57, 0.25, 1.3),
}


@dataclass(frozen=True)
class Dataset:
    """`part` is which of the listings to learn from.

    `trial` leaves out the held-out rows, and `search` the validation rows too.
    """

    arrays: Artifact
    encoder: Artifact
    scales: Artifact
    part: Literal["search", "trial", "all"] = "trial"
    stride: int = 1  # the classic methods take every so many rows


@dataclass(frozen=True)
class Member:
    kind: MemberKind
    arrays: Artifact
    weight: float = 1.0


@dataclass(frozen=True)
class Valuation:
    """The weighted geometric mean of its members' prices."""

    encoder: Artifact
    scales: Artifact
    members: list[Member]


@dataclass(frozen=True)
class Listings:
    trial: Dataset  # encoded by what the training rows show
    final: Dataset  # encoded by what all rows show
    rows: int
    held_out: int
    inputs: int  # of the classic network
    roles: list[tuple[str, str]]
    identity: list[tuple[str, str]]
    derived: list[str]
    champion_version: int | None
    champion_prices: Artifact | None
    reading: Reading


@dataclass(frozen=True)
class Fitting:
    """A network on its way through back-propagation."""

    state: Artifact
    iterations: int
    stop: str
    curve: list[tuple[float, float]]


@dataclass(frozen=True)
class Island:
    genomes: Artifact  # fittest first
    curve: list[float]


@dataclass(frozen=True)
class Verdict:
    """How one method did on the held-out rows."""

    scores: dict[str, float]
    prices: Artifact


@dataclass(frozen=True)
class Study:
    """The kept method, looked at closely."""

    interval: dict[str, list[float]]
    influence: list[tuple[str, float]]
    sample: list[tuple[float, float]]  # actual, predicted
    seen: Artifact
    contest: dict[str, Any] = field(default_factory=dict)
