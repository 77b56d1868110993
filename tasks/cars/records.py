"""What the steps pass each other, what a model stores, and the jobs' results."""

from dataclasses import dataclass, field
from typing import Literal

from nightmill import Artifact, Contest, Model, Reading

Method = Literal["linear", "bp", "ga-bp", "ensemble"]
RegressorKind = Literal["linear", "network", "trees", "embedding", "kernel"]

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
class TrainingSettings:
    hidden: list[int]
    iterations: int
    goal: float
    rate: float | None  # of gradient descent; None for Levenberg-Marquardt
    population: int
    generations: int
    islands: int
    budget: int
    seed: int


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
class Regressor:
    kind: RegressorKind
    arrays: Artifact
    weight: float = 1.0


@dataclass(frozen=True)
class Valuation:
    """The weighted geometric mean of its members' prices."""

    encoder: Artifact
    scales: Artifact
    members: list[Regressor]


@dataclass
class Trained:
    valuation: Valuation
    iterations: int | None = None
    stop: str | None = None
    curve: list[tuple[float, float]] = field(default_factory=list)
    evolution: list[float] = field(default_factory=list)  # the lowest error by generation
    settings: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class CarModel:
    valuation: Valuation
    interval: dict[str, list[float]]
    roles: list[tuple[str, str]]
    identity: list[tuple[str, str]]  # the columns that tell one car from another
    seen: Artifact  # the cars that it learnt, and its prices for those that it first held out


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
    rival: Model | None
    rival_prices: Artifact | None
    reading: Reading


@dataclass(frozen=True)
class Backpropagation:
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
class Errors:
    mse: float
    rmse: float
    r: float
    mape: float
    median_ape: float


@dataclass(frozen=True)
class Assessment:
    """How one method did on the held-out rows."""

    errors: Errors
    prices: Artifact


@dataclass(frozen=True)
class Study:
    """The kept method, looked at closely."""

    interval: dict[str, list[float]]
    influence: list[tuple[str, float]]
    sample: list[tuple[float, float]]  # actual, predicted
    seen: Artifact
    contest: Contest | None


@dataclass(frozen=True)
class MethodScores(Errors):
    iterations: int | None
    stopped: str | None


@dataclass(frozen=True)
class TrainingResult:
    method: Method
    rows: int
    held_out_rows: int
    methods: dict[Method, MethodScores]
    left_out: dict[Method, str]
    influence: dict[str, float]
    derived_from_price: list[str]
    settings: dict[str, float]
    ga_bp_gain: float | None


@dataclass(frozen=True)
class StockResult:
    cars: int
    median_price: float
    total_value: float
    model_version: int


@dataclass(frozen=True)
class Stock:
    result: StockResult
    histogram: tuple[list[float], list[int]]
    first: list[tuple[str, float, float, float]]
