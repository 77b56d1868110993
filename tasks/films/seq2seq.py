"""The bidirectional LSTM encoder, and the summariser that is built on it.

Word ids are (step, text), padded at the end. No result depends on how much padding a batch has.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nightmill.tasks.films import bag
from nightmill.tasks.films.terms import Terms
from nightmill.tasks.films.text import EOS, GO, PAD, UNK

Texts = Sequence[NDArray[np.int32]]


def padded(texts: Texts, device: torch.device) -> Tensor:
    # To a multiple of 4, since the CPU library builds and keeps a kernel for each shape.
    ids = np.zeros((-(-max(1, *map(len, texts)) // 4) * 4, len(texts)), np.int64)
    for column, words in enumerate(texts):
        ids[: len(words), column] = words
    return torch.from_numpy(ids).to(device)


def pair_batches(ids: Texts, size: int, rng: np.random.Generator) -> list[tuple[Texts, Texts]]:
    """Of texts about as long as each other, in a random order. Each text precedes its summary."""
    texts, summaries = ids[0::2], ids[1::2]
    order = np.argsort([len(words) for words in texts] + rng.uniform(0, 3, len(texts)))
    buckets = [order[start : start + size] for start in rng.permutation(range(0, len(order), size))]
    return [([texts[at] for at in rows], [summaries[at] for at in rows]) for rows in buckets]


def view_batches(texts: Texts, size: int, rng: np.random.Generator) -> list[Texts]:
    """Of the two halves of each text, with some words dropped."""
    starts = np.cumsum([0, *map(len, texts)])
    joined = Terms(np.zeros(0, np.uint64), np.concatenate(texts), starts)
    views = (bag.halves(joined, rows, rng) for rows in bag.batches(len(texts), rng, size))
    return [np.split(words, bounds[1:-1]) for words, bounds in views]


def by_length(texts: Texts, words: int = 8192) -> Iterator[NDArray[np.int64]]:
    """Batches of at most that many words with their padding, or of one longer text."""
    order = np.argsort([-len(one) for one in texts], kind="stable")
    while len(order):
        size = max(1, words // max(16, len(texts[order[0]])))
        yield order[:size]
        order = order[size:]


class Encoder(nn.Module):
    """Two one-way LSTMs over padded batches: packed sequences take torch's slow path on a CPU."""

    def __init__(self, words: int, width: int, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.forwards, self.backwards = nn.LSTM(width, hidden), nn.LSTM(width, hidden)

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
        """Zeros for a text with no known word. Equal texts get equal vectors, to the last bit."""
        places: dict[bytes, int] = {}
        at = [places.setdefault(words.tobytes(), len(places)) for words in texts]
        distinct = [np.frombuffer(words, np.int32) for words in places]
        out = np.zeros((len(distinct), 2 * self.forwards.hidden_size), np.float32)
        for rows in by_length(distinct):
            found = self([distinct[row] for row in rows], pooled)
            out[rows] = (nn.functional.normalize(found) if pooled else found).cpu().numpy()
        out[[not (words != UNK).any() for words in distinct]] = 0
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
        self.encoder = Encoder(words, width, hidden)
        self.bridge = nn.Linear(2 * hidden, 2 * hidden)
        self.decoder = nn.LSTM(width, hidden)
        cutoffs = [cutoff for cutoff in (2000, 8000) if cutoff < words] or [words - 1]
        self.output = nn.AdaptiveLogSoftmaxWithLoss(hidden, words, cutoffs, 2.0, head_bias=True)
        for layer in (self.output.head, *self.output.tail):  # the softmax itself needs float32
            layer.register_forward_hook(lambda _layer, _input, logits: logits.float())

    def _start(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        state, cell = self.bridge(vectors)[None].float().chunk(2, 2)
        return state.contiguous(), cell.contiguous()

    def loss(self, pairs: tuple[Texts, Texts]) -> Tensor:
        """With teacher forcing every input is known, so one LSTM call decodes a whole batch."""
        texts, summaries = pairs
        source = padded([*texts, *(words[::-1] for words in texts)], self.encoder.device)
        target = padded([np.append(words, EOS) for words in summaries], self.encoder.device)
        given = torch.cat([torch.full_like(target[:1], GO), target[:-1]])
        # One lookup, because each makes a gradient as large as the whole table.
        embedded = self.encoder.embedding(torch.cat([source.flatten(), given.flatten()]))
        read, fed = embedded.split([source.numel(), given.numel()])
        vectors = self.encoder.read(read.unflatten(0, source.shape), source)
        states = self.decoder(fed.unflatten(0, given.shape), self._start(vectors))[0]
        is_word = target != PAD
        loss: Tensor = self.output(states[is_word].float(), target[is_word]).loss
        return loss

    @torch.inference_mode()
    def summarise(self, texts: Texts, longest: int = 30) -> list[list[int]]:
        """Greedy decoding that writes no mark and never the same word twice running."""
        summaries: list[Any] = [None] * len(texts)
        for rows in by_length(texts):
            state = self._start(self.encoder([texts[row] for row in rows]))
            steps = [torch.full((len(rows),), GO, device=self.encoder.device)]
            while len(steps) <= longest and not (torch.stack(steps) == EOS).any(0).all():
                output, state = self.decoder(self.encoder.embedding(steps[-1][None]), state)
                odds = self.output.log_prob(output[0]).scatter_(1, steps[-1][:, None], -torch.inf)
                odds[:, :EOS] = -torch.inf
                steps.append(odds.argmax(1))
            for row, words in zip(rows, torch.stack(steps[1:], 1).tolist(), strict=True):
                summaries[row] = words[: [*words, EOS].index(EOS)]
        return summaries


def optimiser_for(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=2e-3, fused=True)
