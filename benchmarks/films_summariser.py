"""The summariser against the usual per-step-decoder loop, and as the classic film encoder."""

import time
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

from benchmarks.films_similar import douban, neighbours_of, quality, shown
from benchmarks.harness import (
    Row,
    in_turn,
    real_file,
    scratch_mill,
    speed,
)
from nightmill.tasks.films.inputs import text
from nightmill.tasks.films.maths import rouge, seq2seq, terms
from nightmill.tasks.learning import training


class PerStep(nn.Module):
    """The same size, as tutorials write it: packed input, one decoder call for each word."""

    def __init__(self, words: int, width: int, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.encoder = nn.LSTM(width, hidden, bidirectional=True)
        self.bridge, self.decoder = nn.Linear(2 * hidden, 2 * hidden), nn.LSTMCell(width, hidden)
        self.output = nn.Linear(hidden, words)

    def start(self, texts):
        embedded = self.embedding(pad_sequence([torch.from_numpy(words) for words in texts]))
        packed = pack_padded_sequence(embedded, list(map(len, texts)), enforce_sorted=False)
        return self.bridge(torch.cat(list(self.encoder(packed)[1][0]), 1)).chunk(2, 1)

    def loss(self, pairs):
        target = pad_sequence([torch.tensor([*words, text.EOS]).long() for words in pairs[1]])
        state, word, total = self.start(pairs[0]), torch.full_like(target[0], text.GO), 0
        for wanted in target:
            state = self.decoder(self.embedding(word), state)
            logits, word = self.output(state[0]), wanted
            total += nn.functional.cross_entropy(logits, wanted, ignore_index=0, reduction="sum")
        return total / (target != text.PAD).sum()

    @torch.no_grad()
    def summarise(self, texts):
        state, steps = self.start(texts), [torch.full((len(texts),), text.GO)]
        for _ in range(30):
            state = self.decoder(self.embedding(steps[-1]), state)
            logits = self.output(state[0]).scatter(1, torch.stack(steps[-2:], 1), -torch.inf)
            steps.append(logits[:, text.EOS :].argmax(1) + text.EOS)
        rows = torch.stack(steps[1:], 1).tolist()
        return [row[: [*row, text.EOS].index(text.EOS)] for row in rows]


def shuffled_batches(pairs, size, rng):
    ids = pairs.split()
    order = rng.permutation(len(ids) // 2) * 2
    groups = np.split(order, range(size, len(order), size))
    return [([ids[at] for at in rows], [ids[at + 1] for at in rows]) for rows in groups]


def fit(kind, shape, ids, epochs, bfloat16=False, most_batches=None):
    """The trained model and its words a CPU second. The first batch, a warm-up, is not timed."""
    torch.manual_seed(0)
    model, rng = kind(*shape), np.random.default_rng(0)
    if kind is PerStep:
        plan, optimiser = shuffled_batches, torch.optim.Adam(model.parameters(), 2e-3)
    else:
        plan, optimiser = seq2seq.pair_batches, seq2seq.optimiser_for(model)
    batches = [batch for _ in range(epochs) for batch in plan(ids, 64, rng)][:most_batches]
    train = partial(training.train, model, optimiser, loss_of=model.loss, bfloat16=bfloat16)
    train(batches[:1])
    started = time.process_time()
    train(batches[1:])
    words = sum(len(one) for texts, summaries in batches[1:] for one in [*texts, *summaries])
    return model, words / (time.process_time() - started)


def throughput() -> Row:
    """On generated pairs: Zipf's law over 20,000 words, texts of 10 to 54, summaries of 4 to 20."""
    rng, odds = np.random.default_rng(0), 1 / np.arange(1, 19_997)
    lengths = rng.integers((10, 4), (55, 21), (8000, 2)).ravel()
    words = 4 + rng.choice(len(odds), lengths.sum(), p=odds / odds.sum()).astype(np.int32)
    ids = terms.Terms(np.arange(20_000, dtype=np.uint64), words, np.cumsum([0, *lengths]))
    shape = (20_000, 300, 256)
    bfloat16 = training.has_fast_bfloat16()
    ours, peer = in_turn(
        lambda: 1e6 / fit(seq2seq.Summariser, shape, ids, 1, bfloat16, most_batches=31)[1],
        lambda: 1e6 / fit(PerStep, shape, ids, 1, most_batches=7)[1],
    )
    kind, target = ("bfloat16", 7) if bfloat16 else ("float32", 4)
    measure = f"Summariser training in {kind}, CPU time of a million words"
    return speed(measure, ours, "per-step decoder", peer, target)


def csl(name: str) -> list[list[str]]:
    """Each text's first 30 words, then its summary's."""
    pairs = (
        line.split("\t") for line in real_file(f"films/{name}").read_text("utf-8").splitlines()
    )
    return [
        words
        for summary, source in pairs
        for words in (text.segment(text.clean(source))[:30], text.segment(text.clean(summary), ()))
    ]


def summaries() -> Row:
    taught, test = csl("csl_train.tsv"), csl("csl_dev.tsv")
    words = text.known_words(Counter(word for one in taught for word in one), 20_000)
    scores = []
    for kind, bfloat16 in (seq2seq.Summariser, training.has_fast_bfloat16()), (PerStep, False):
        model = fit(kind, (len(words), 300, 128), terms.of_words(taught, words), 3, bfloat16)[0]
        written = model.summarise(terms.of_words(test[0::2], words).split())
        written = [text.join([words[word] for word in one]) for one in written]
        scores.append(rouge.rouge(written, list(map(text.join, test[1::2])))["ROUGE-L"])
    ours, peer = scores
    measure = "Summariser ROUGE-L on CSL, hidden 128, 3 epochs"
    return Row(measure, f"{ours:.3f}", f"per-step decoder {peer:.3f}", "no worse", ours >= peer)


def classic() -> Row:
    with scratch_mill(concurrency=2) as mill:
        mill.run(
            "run", "films.summariser", "--pairs", real_file("films/csl_train.tsv"), "--epochs", 2
        )
        rows = neighbours_of(mill, real_file("films/douban_9216.csv"), encoder="seq2seq")
    scores = shown(quality(douban(), rows))
    return Row("Douban by --encoder seq2seq, 2 epochs on CSL: J@3, hit@10", scores)


def measure() -> Iterator[Row]:
    yield throughput()
    yield summaries()
    yield classic()
