"""What the steps pass to each other."""

from dataclasses import dataclass
from typing import Any, Literal

from nightmill import Artifact, Contest, Reading, Table

Method = Literal["logistic", "bp", "ensemble"]
Operator = Literal["weighted-average", "max-min", "max-product", "bounded-sum"]
GRADES = ("very high", "high", "medium", "low", "very low")
FACTORS = ("purchase_desire", "viewership", "competitor_price", "bidders")


@dataclass(frozen=True)
class Survey:
    arrays: Artifact  # x, y, fold, coding
    form: dict[str, Any]  # the part of a model's payload that says how to read a record
    rows: int
    shares: list[float]  # of each category, among those who answered
    popular: dict[str, float]  # the scores of pushing the popular categories to everyone
    rival: tuple[int, float] | None  # the champion's version, and its micro-F1 on these rows
    reading: Reading


@dataclass(frozen=True)
class Trial:
    """A method's networks, and how they did out of fold."""

    method: Method
    shape: list[int]
    weights: Artifact
    threshold: float
    scores: dict[str, float]
    by_category: list[dict[str, float]]
    curve: list[tuple[int, float, float]]  # update, training error, held-out error

    def against(self, survey: Survey) -> Contest | None:
        if survey.rival is None:
            return None
        (version, theirs), ours = survey.rival, self.scores["micro_f1"]
        return Contest(version, "Micro-F1", ours, theirs, survey.rows, ours >= theirs)


@dataclass(frozen=True)
class Audience:
    table: Table
    id: str | None


@dataclass(frozen=True)
class Rules:
    """How slots are evaluated."""

    factors: list[str]
    levels: list[str]
    weights: list[str]
    ahp: Table | None
    entropy: bool
    operator: Operator
    rank_by: Literal["expected", "b1"]


@dataclass(frozen=True)
class Book:
    """Bids sorted by slot, with each one's reserve and its slot's capacity."""

    bids: Artifact
    batches: list[tuple[int, int]]  # ranges of rows, each of whole slots


@dataclass(frozen=True)
class Priced:
    result: dict[str, Any]
    rows: Artifact
    notes: list[str]
    last_bids: Book | None  # the last cycle's, under the new reserves
    reading: list[Reading]


@dataclass(frozen=True)
class Sale:
    cycle: str
    book: Book
    capacity: dict[str, float]  # seconds of each slot on sale, in the rate card's order
    reserves: str  # the pricing job, or for a replay their name; "" where there are none
    reading: list[Reading]


@dataclass(frozen=True)
class Settled:
    result: dict[str, Any]
    awards: Artifact
    bids: Artifact
