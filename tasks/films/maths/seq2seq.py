"""The bidirectional LSTM encoder, and the summariser that is built on it.

Word ids are (step, text), padded at the end. No result depends on how much padding a batch has.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nightmill.tasks.films.inputs.text import EOS, GO, PAD
from nightmill.tasks.films.maths import bag
from nightmill.tasks.films.maths.terms import Terms
from nightmill.tasks.films.records import LstmModel
from nightmill.tasks.learning import training

Texts = Sequence[NDArray[np.int32]]


def padded(texts: Texts, device: torch.device) -> Tensor:
    longest = max(1, *map(len, texts))
    grain = 1 << max(0, longest.bit_length() - 5)  # the CPU library keeps a kernel for each shape
    ids = np.zeros((-(-longest // grain) * grain, len(texts)), np.int64)
    for column, words in enumerate(texts):
        ids[: len(words), column] = words
    return torch.from_numpy(ids).to(device)


def pair_batches(pairs: Terms, size: int, rng: np.random.Generator) -> list[tuple[Texts, Texts]]:
    """Of pairs about as long as each other, in a random order. Each text precedes its summary."""
    ids = pairs.split()
    texts, summaries = ids[0::2], ids[1::2]
    order = np.argsort([len(words) for words in texts] + rng.random(len(texts)))
    band = size * (1 + len(texts) // (40 * size))  # texts of much the same length
    lengths = np.array([len(summaries[at]) for at in order])
    order = order[np.lexsort((lengths, np.arange(len(order)) // band))]
    buckets = [order[start : start + size] for start in rng.permutation(range(0, len(order), size))]
    return [([texts[at] for at in rows], [summaries[at] for at in rows]) for rows in buckets]


def view_batches(texts: Terms, size: int, rng: np.random.Generator) -> list[Texts]:
    """Of the two halves of each text, with some words dropped."""
    views = (bag.halves(texts, rows, rng) for rows in bag.batches(len(texts), rng, size))
    return [np.split(words, bounds[1:-1]) for words, bounds in views]


def by_length(texts: Texts, words: int = 8192) -> Iterator[NDArray[np.int64]]:
    """Batches of at most that many words with their padding, or of one longer text."""
    order = np.argsort([-len(one) for one in texts], kind="stable")
    while len(order):
        size = max(1, words // max(16, len(texts[order[0]])))
        yield order[:size]
        order = order[size:]


class Layer(nn.LSTM):
    """On a GPU, autocast may run cuDNN's LSTM in float16, whose small gradients would vanish."""

    def forward(self, words: Any, state: Any = None) -> Any:
        with torch.autocast("cuda", enabled=False):
            return super().forward(words, state)


class BiLstm(nn.Module):
    """Two one-way LSTMs over padded batches: packed sequences take torch's slow path on a CPU."""

    def __init__(self, words: int, width: int, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.forwards, self.backwards = Layer(width, hidden), Layer(width, hidden)
        # Chrono initialisation: units start with memories of 2 to 100 words. Without it the final
        # state holds only the last few, and the decoder learns to ignore it.
        for lstm in self.forwards, self.backwards:
            memory = torch.empty(hidden).uniform_(1, 100).log()
            lstm.get_parameter("bias_ih_l0").data[: 2 * hidden] = torch.cat([-memory, memory])

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    def forward(self, texts: Texts, pooled: bool = False) -> Tensor:
        """(text, 2 hidden): each direction's final state or, if pooled, its mean state."""
        ids = padded([*texts, *(words[::-1] for words in texts)], self.device)
        return self.read(self.embedding(ids), ids, pooled)

    def read(self, embedded: Tensor, ids: Tensor, pooled: bool = False) -> Tensor:
        """Takes the texts, followed by the same texts reversed."""
        is_word = (ids != PAD).chunk(2, 1)[0]
        lengths = is_word.sum(0).clamp(min=1)
        ends = []
        for lstm, words in zip((self.forwards, self.backwards), embedded.chunk(2, 1), strict=True):
            states = lstm(words)[0]
            if pooled:
                ends.append((states * is_word[..., None]).sum(0) / lengths[:, None])
            else:
                ends.append(states[lengths - 1, torch.arange(len(lengths))])
        return torch.cat(ends, 1).float()

    @torch.inference_mode()
    def vectors(self, texts: Texts, pooled: bool) -> NDArray[np.float32]:
        """Equal texts get equal vectors, to the last bit."""
        places: dict[bytes, int] = {}
        at = [places.setdefault(words.tobytes(), len(places)) for words in texts]
        distinct = [np.frombuffer(words, np.int32) for words in places]
        out = np.zeros((len(distinct), 2 * self.forwards.hidden_size), np.float32)
        for rows in by_length(distinct):
            found = self([distinct[row] for row in rows], pooled)
            out[rows] = (nn.functional.normalize(found) if pooled else found).cpu().numpy()
        return out[at]

    def loss(self, views: Texts) -> Tensor:
        """The symmetric InfoNCE loss of pairs of consecutive views."""
        groups = list(by_length(views, 4096))
        pooled = torch.cat([self([views[row] for row in rows], pooled=True) for rows in groups])
        units = nn.functional.normalize(pooled[np.argsort(np.concatenate(groups))])
        logits = (units[0::2] @ units[1::2].T).float() / bag.TEMPERATURE
        return -(logits.log_softmax(0).diagonal() + logits.log_softmax(1).diagonal()).mean() / 2


class Summariser(nn.Module):
    """Words are numbered from the commonest, which the adaptive softmax counts on."""

    def __init__(self, words: int, width: int, hidden: int) -> None:
        super().__init__()
        self.encoder = BiLstm(words, width, hidden)
        self.bridge = nn.Linear(2 * hidden, 3 * hidden)
        self.decoder = Layer(width, hidden)
        cutoffs = [cutoff for cutoff in (800, 3000, 8000) if cutoff < words] or [words - 1]
        self.output = nn.AdaptiveLogSoftmaxWithLoss(hidden, words, cutoffs, 2.0, head_bias=True)
        for layer in (self.output.head, *self.output.tail):  # the softmax itself needs float32
            layer.register_forward_hook(lambda _layer, _input, logits: logits.float())

    def _start(self, vectors: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        """The decoder's first state, and the subject, which is added to its every output."""
        scaled = nn.functional.layer_norm(vectors, vectors.shape[1:])
        scaled = nn.functional.dropout(scaled, 0.2, self.training)
        state, cell, subject = self.bridge(scaled)[None].float().chunk(3, 2)
        return (state.contiguous(), cell.contiguous()), subject

    def loss(self, pairs: tuple[Texts, Texts]) -> Tensor:
        """With teacher forcing every input is known, so one LSTM call decodes a whole batch."""
        texts, summaries = pairs
        source = padded([*texts, *(words[::-1] for words in texts)], self.encoder.device)
        target = padded([np.append(words, EOS) for words in summaries], self.encoder.device)
        given = torch.cat([torch.full_like(target[:1], GO), target[:-1]])
        # One lookup, because each makes a gradient as large as the whole table.
        embedded = self.encoder.embedding(torch.cat([source.flatten(), given.flatten()]))
        read, fed = embedded.split([source.numel(), given.numel()])
        state, subject = self._start(self.encoder.read(read.unflatten(0, source.shape), source))
        states = self.decoder(fed.unflatten(0, given.shape), state)[0] + subject
        is_word = target != PAD
        odds: Tensor = self.output(states[is_word].float(), target[is_word]).output
        return -odds.sum() / len(texts)  # so that words weigh alike in short and long batches

    @torch.inference_mode()
    def summarise(self, texts: Texts, longest: int = 30) -> list[list[int]]:
        """Greedy decoding that writes no mark, nor either of the two words that it last wrote."""
        self.eval()
        summaries: list[Any] = [None] * len(texts)
        for rows in by_length(texts):
            state, subject = self._start(self.encoder([texts[row] for row in rows]))
            steps = [torch.full((len(rows),), GO, device=self.encoder.device)]
            while len(steps) <= longest and not (torch.stack(steps) == EOS).any(0).all():
                output, state = self.decoder(self.encoder.embedding(steps[-1][None]), state)
                odds = self.output.log_prob((output + subject)[0])
                odds.scatter_(1, torch.stack(steps[-2:], 1), -torch.inf)
                odds[:, :EOS] = -torch.inf
                steps.append(odds.argmax(1))
            for row, words in zip(rows, torch.stack(steps[1:], 1).tolist(), strict=True):
                summaries[row] = words[: [*words, EOS].index(EOS)]
        return summaries


def optimiser_for(network: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(network.parameters(), lr=2e-3, fused=True)


class Lstm:
    """Either network on the best device: new, or from stored weights or a checkpoint."""

    def __init__(self, model: LstmModel, stored: training.Arrays | None, seed: int) -> None:
        torch.manual_seed(seed)
        summarises = model.encoder == "seq2seq"
        network: Any = (Summariser if summarises else BiLstm)(model.size, model.width, model.hidden)
        self.network = network.to(training.best_device())
        self.encoder: BiLstm = network.encoder if summarises else network
        self.batches = pair_batches if summarises else view_batches
        self._stored = stored
        if stored:
            training.load_weights(self.network, stored)

    def embed(self, places: NDArray[Any], table: NDArray[Any]) -> None:
        scaled = torch.from_numpy(table / (table.std() or 1))  # as large as the random ones
        self.encoder.embedding.weight.data[places] = scaled.to(self.encoder.device)

    @cached_property
    def optimiser(self) -> torch.optim.Optimizer:
        optimiser = optimiser_for(self.network)
        if self._stored:
            training.restore(self.network, optimiser, self._stored)
        return optimiser

    def train(self, batches: Sequence[Any], bfloat16: bool) -> float:
        return training.train(self.network, self.optimiser, batches, self.network.loss, bfloat16)

    def arrays(self, is_final: bool) -> training.Arrays:
        """A checkpoint or, at a third of its size, the weights alone."""
        if is_final:
            return training.weights_of(self.network)
        return training.checkpoint(self.network, self.optimiser)
