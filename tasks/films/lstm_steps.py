"""Trains and uses the summariser and the contrastive LSTM encoder, a checkpoint to a chunk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import chain, islice
from statistics import fmean
from typing import TYPE_CHECKING, Any

from nightmill import Artifact, Contest, DataError, artifacts, champion, log, metric, step
from nightmill.tasks.films import text
from nightmill.tasks.films.corpus_steps import (
    LONGEST_TEXT,
    TEST_PAIRS,
    WIDTH,
    get_texts,
    numbered,
    put_texts,
)
from nightmill.tasks.films.rouge import rouge
from nightmill.tasks.films.steps import TRAINING_FILMS, Trained

if TYPE_CHECKING:
    from nightmill.tasks.films.seq2seq import Encoder, Summariser

SUMMARISER = "films"
_ENCODED_WORDS = 5000


@dataclass(frozen=True)
class Network:
    """A registered LSTM model's payload. While it trains, `weights` is its latest checkpoint."""

    encoder: str  # seq2seq or lstm
    vocabulary: Artifact
    stop_words: Artifact
    chinese_only: bool
    size: int
    width: int
    hidden: int
    weights: Artifact | None = None


@dataclass(frozen=True)
class Machine:
    cuda: bool
    bfloat16: bool


@dataclass(frozen=True)
class Schooling:
    machine: Machine
    batch: int
    seed: int
    word_vectors: Artifact | None


@dataclass(frozen=True)
class Turn:
    """A place in the data: some batches of one epoch's pass over one part."""

    ids: Artifact
    epoch: int
    part: int
    first: int
    last: int
    reached: float  # epochs done when this turn ends


@dataclass(frozen=True)
class Examined:
    pairs: int
    rouge: dict[str, float]
    first_words: dict[str, float]
    samples: list[tuple[str, str, str]]
    contest: Contest | None


def _built(network: Network) -> tuple[Any, Encoder]:
    from nightmill.tasks.films.seq2seq import Encoder, Summariser

    shape = network.size, network.width, network.hidden
    model = Summariser(*shape) if network.encoder == "seq2seq" else Encoder(*shape)
    return model, model.encoder if isinstance(model, Summariser) else model


def _loaded(network: Network) -> tuple[Any, Encoder]:
    from nightmill.tasks.learning import training

    assert network.weights
    model, encoder = _built(network)
    training.load_weights(model, artifacts().get_arrays(network.weights))
    return model.to(training.best_device()).eval(), encoder


def _ids(network: Network, texts: Iterable[str], longest: int) -> list[Any]:
    """Of cleaned texts."""
    skipped: Collection[str] = set(artifacts().get_json(network.stop_words))
    chosen = (text.clean(one, True) if network.chinese_only else one for one in texts)
    words = (text.segment(one, skipped)[:longest] for one in chosen)
    return numbered(words, artifacts().get_json(network.vocabulary))


@step
def inspect_machine() -> Machine:
    from nightmill.tasks.learning import training

    return Machine(training.best_device().type == "cuda", training.has_fast_bfloat16())


@step
def learn(network: Network, schooling: Schooling, turns: list[Turn]) -> Trained:
    import numpy as np
    import torch

    from nightmill.tasks.films import seq2seq
    from nightmill.tasks.learning import training

    store = artifacts()
    torch.manual_seed(schooling.seed)
    model, encoder = _built(network)
    if schooling.word_vectors and not network.weights:
        given = store.get_arrays(schooling.word_vectors)
        table = given["table"] / (given["table"].std() or 1)  # as large as the random ones
        encoder.embedding.weight.data[given["places"]] = torch.from_numpy(table)
    optimiser = seq2seq.optimiser_for(model.to(training.best_device()))
    if network.weights:
        training.restore(model, optimiser, store.get_arrays(network.weights))
    losses = []
    for turn in turns:
        rng = np.random.default_rng([schooling.seed, turn.epoch, turn.part])
        plan = seq2seq.pair_batches if network.encoder == "seq2seq" else seq2seq.view_batches
        batches = plan(get_texts(turn.ids), schooling.batch, rng)[turn.first : turn.last]
        try:
            loss = training.train(model, optimiser, batches, model.loss, schooling.machine.bfloat16)
        except training.Diverged as error:
            raise DataError(f"{error} Try another --seed.") from None
        metric("loss", turn.reached, loss)
        losses.append(loss)
    return Trained(store.put_arrays(training.checkpoint(model, optimiser)), losses)


@step
def keep_weights(network: Network) -> Artifact:
    """Without the optimiser's state, which is two thirds of a checkpoint."""
    assert network.weights
    arrays = artifacts().get_arrays(network.weights)
    return artifacts().put_arrays({name: one for name, one in arrays.items() if "/" not in name})


def _summaries(network: Network, texts: list[str]) -> list[str]:
    model: Summariser = _loaded(network)[0]
    words = artifacts().get_json(network.vocabulary)
    written = model.summarise(_ids(network, map(text.clean, texts), LONGEST_TEXT))
    return [text.join([words[word] for word in summary]) for summary in written]


@step
def examine(network: Network, tests: list[Artifact], held_out: bool) -> Examined:
    pairs = list(islice(chain.from_iterable(map(artifacts().get_json, tests)), TEST_PAIRS))
    texts, wanted = [source for source, _ in pairs], [summary for _, summary in pairs]
    written = _summaries(network, texts)
    scores = rouge(written, wanted)
    length = round(fmean(len(text.segment(summary, ())) for summary in wanted))
    openings = [text.segment(text.clean(one, network.chinese_only), ())[:length] for one in texts]
    contest = None
    if held_out and (rival := champion(SUMMARISER)):
        theirs = rouge(_summaries(Network(**rival.payload), texts), wanted)["ROUGE-L"]
        ours = scores["ROUGE-L"]
        contest = Contest(rival.version, "ROUGE-L", ours, theirs, len(texts), ours > theirs)
    shown = zip((" ".join(one.split())[:150] for one in texts[:8]), wanted, written, strict=False)
    baseline = rouge(list(map(text.join, openings)), wanted)
    return Examined(len(texts), scores, baseline, list(shown), contest)


@dataclass(frozen=True)
class Synopses:
    network: Network
    ids: Artifact
    films: int
    words: int
    word_vectors: Artifact


@step
def sample_synopses(parts: list[Artifact], films: int, seed: int) -> Synopses:
    """What the contrastive LSTM trains on, with word vectors from LSA to start it."""
    import numpy as np

    from nightmill.tasks.films import bag, terms

    store, every = artifacts(), -(-films // TRAINING_FILMS)
    sample = [one for part in parts for one in store.get_arrow(part)["text"].to_pylist()[::every]]
    texts = [text.segment(one)[:LONGEST_TEXT] for one in sample]
    counts = Counter(word for words in texts for word in words)
    words = text.vocabulary_of(counts, 30_000, min(text.RARE, len(texts) // 100))
    ids = numbered(texts, words)
    starts = np.cumsum([0, *map(len, ids)])
    matrix = terms.Terms(
        np.arange(len(words), dtype=np.uint64), np.concatenate(ids), starts
    ).counts()
    weights = bag.term_weights(matrix)
    table = bag.lsa(terms.tf_idf(matrix, weights), WIDTH, np.random.default_rng(seed))
    vectors = {"places": np.arange(len(words)), "table": bag.unit(table) * weights[:, None]}
    stop_words = store.put_json(sorted(text.STOP_WORDS))
    network = Network("lstm", store.put_json(words), stop_words, False, len(words), WIDTH, 128)
    return Synopses(network, put_texts(ids), len(ids), starts[-1], store.put_arrays(vectors))


@step
def encode_with_lstm(network: Network, films: Artifact) -> Artifact:
    ids = _ids(network, artifacts().get_arrow(films)["text"].to_pylist(), _ENCODED_WORDS)
    if strangers := sum((words == text.UNK).all() for words in ids):
        log(
            f"The encoder knows no word of {strangers:,} films, so only their blend lists mean "
            "anything. --max-unknown leaves such films out.",
            "warning",
        )
    vectors = _loaded(network)[1].vectors(ids, pooled=network.encoder == "lstm")
    return artifacts().put_arrays({"vectors": vectors})
