"""What the steps pass each other, what a model stores, and the jobs' results."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from nightmill import Artifact, File, ModelUsed, Reading

FAMILIES = {"seq2seq": "films", "auto": "films-bag", "lstm": "films-lstm"}  # of each encoder
TAGS = ("genre", "director", "cast")
Condition = tuple[str, bool, list[str]]  # a column, and whether it must hold one of these or none
Curve = list[tuple[float, float]]  # epochs done, and the loss
Shares = dict[str, dict[str, float]]  # by metric and grade


@dataclass(frozen=True)
class Filters:
    """The classic filters. Words are counted after the stop words have gone."""

    chinese_only: bool
    min_words: int | None
    max_words: int | None
    max_unknown: int | None

    def objection(self, words: list[str], known: Collection[str]) -> str:
        if self.min_words is not None and len(words) < self.min_words:
            return f"fewer than {self.min_words} words"
        if self.max_words is not None and len(words) > self.max_words:
            return f"more than {self.max_words} words"
        limit = self.max_unknown
        if limit is not None and sum(word not in known for word in words) > limit:
            return f"more than {limit} unknown words"
        return ""


@dataclass(frozen=True)
class Search:
    """What `films.similar` was asked for."""

    columns: dict[str, str]  # by role: id, text, title and the tags
    where: list[Condition]
    filters: Filters
    encoder: str  # or "vectors", where the user gave them
    vectors: File | None
    reuse: bool
    version: int | None
    top: int
    cuts: list[float]  # of distance grades


@dataclass(frozen=True)
class Corpus:
    """How `films.summariser` is to read its pairs."""

    text: str | None
    summary: str | None
    stop_words: File | None
    word_vectors: File | None
    most_words: int
    filters: Filters


@dataclass(frozen=True)
class TrainingSettings:
    epochs: int
    batch: int
    seed: int
    gpu_queue: str | None


@dataclass(frozen=True)
class BagModel:
    weights: Artifact
    encoder: Literal["auto"] = "auto"


@dataclass(frozen=True)
class LstmModel:
    encoder: Literal["seq2seq", "lstm"]
    vocabulary: Artifact
    stop_words: Artifact
    chinese_only: bool
    size: int
    width: int
    hidden: int
    weights: Artifact | None = None  # while it trains, the latest checkpoint


Stored = BagModel | LstmModel | None


@dataclass(frozen=True)
class Shard:
    """Consecutive films of the catalogue."""

    films: Artifact
    count: int
    vectors: Artifact | None  # None until there are any


@dataclass(frozen=True)
class Catalogue:
    shards: list[Shard]
    films: int
    left_out: Artifact
    reading: Reading
    stored: Stored
    used: ModelUsed | None


@dataclass(frozen=True)
class Vocabulary:
    words: Artifact
    size: int
    known_share: float  # of all words read
    width: int
    vectors: Artifact | None
    coverage: dict[str, float] | None


@dataclass(frozen=True)
class TextShard:
    """Word ids for an LSTM to train on."""

    ids: Artifact
    texts: int
    words: int


@dataclass(frozen=True)
class PairShard(TextShard):
    test: Artifact
    held_out: int
    reading: Reading


@dataclass(frozen=True)
class BatchRange:
    """Some batches of one epoch's pass over one shard."""

    ids: Artifact
    epoch: int
    shard: int
    first: int
    last: int
    reached: float  # epochs done at its end


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: Literal["bfloat16", "float32"]


@dataclass(frozen=True)
class Evaluation:
    rouge: dict[str, float]
    first_words_rouge: dict[str, float]
    samples: list[dict[str, str]]  # text, summary, written


@dataclass(frozen=True)
class SummariserResult(Evaluation, Hardware):
    pairs: int
    held_out: int
    vocabulary: int
    known_share: float
    word_vectors: dict[str, float] | None
    loss: float


@dataclass(frozen=True)
class LeftOut:
    id: str
    title: str
    row: int
    reason: str


@dataclass(frozen=True)
class Histogram:
    edges: list[float]
    counts: list[int]


@dataclass(frozen=True)
class SimilarResult:
    films: int
    pairs: int
    top: int
    encoder: str
    stored_version: int | None
    histograms: dict[str, Histogram]
    grade_cuts: dict[str, list[float]]
    grade_shares: dict[str, Shares]  # of all_pairs, and of the listed neighbours
    left_out: list[LeftOut]


@dataclass(frozen=True)
class Graded:
    result: SimilarResult
    rows: list[Artifact]
    examples: list[tuple[str, str, float, str]]
    lookup: Artifact
    in_lookup: int
