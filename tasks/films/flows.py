"""The stretches of flow that the two jobs are made of."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from statistics import fmean
from typing import Any

from nightmill import Artifact, Model, gather, progress
from nightmill.tasks.films import lstm_steps, neighbour_steps, steps
from nightmill.tasks.films.grades import Scale
from nightmill.tasks.films.lstm_steps import Network, Schooling, Turn

WORDS_PER_CHUNK = 500_000  # of training with 256 hidden units on one core
_GPU_SPEED = 10
Curve = list[tuple[float, float]]  # epochs done, and the loss


@dataclass(frozen=True)
class Material:
    ids: Artifact
    texts: int
    words: int


def plan(
    parts: Sequence[Material], epochs: int, batch: int, budget: float, seed: int
) -> list[list[Turn]]:
    """The turns of each chunk, which together train on about `budget` words."""
    chunks: list[list[Turn]] = [[]]
    total, done, load = sum(part.words for part in parts), 0.0, 0.0
    shuffler = random.Random(seed)
    for epoch in range(epochs):
        for index in shuffler.sample(range(len(parts)), len(parts)):
            part = parts[index]
            batches = -(-part.texts // batch)
            stride = -(-batches // int(part.words / budget + 1))
            for first in range(0, batches, stride):
                last = min(first + stride, batches)
                words = part.words * (last - first) / batches
                if load and load + words > budget:
                    chunks.append([])
                    load = 0
                done, load = done + words, load + words
                chunks[-1].append(Turn(part.ids, epoch, index, first, last, done / max(total, 1)))
    return chunks


async def train_network(
    network: Network,
    schooling: Schooling,
    parts: Sequence[Material],
    epochs: int,
    queue: str | None,
    share: float,
) -> tuple[Network, Curve]:
    """`share` is how much of the job's progress this makes."""
    budget = WORDS_PER_CHUNK * min(1, (256 / network.hidden) ** 1.5)
    budget *= _GPU_SPEED if schooling.machine.cuda else 1
    curve: Curve = []
    for turns in plan(parts, epochs, schooling.batch, budget, schooling.seed):
        done = curve[-1][0] if curve else 0
        progress(0.05 + share * done / epochs, f"training, epoch {turns[0].epoch + 1} of {epochs}")
        trained = await lstm_steps.learn(network, schooling, turns).on(queue)
        network = replace(network, weights=trained.weights)
        curve += zip((turn.reached for turn in turns), trained.losses, strict=True)
    return replace(network, weights=await lstm_steps.keep_weights(network)), curve


async def train_lstm_encoder(
    parts: Sequence[steps.Part], epochs: int, seed: int, queue: str | None
) -> tuple[dict[str, Any], Curve]:
    films = sum(part.count for part in parts)
    sample = await lstm_steps.sample_synopses([part.films for part in parts], films, seed)
    schooling = Schooling(
        await lstm_steps.inspect_machine().on(queue), 512, seed, sample.word_vectors
    )
    material = [Material(sample.ids, sample.films, sample.words)]
    network, curve = await train_network(sample.network, schooling, material, epochs, queue, 0.5)
    return vars(network), curve


async def train_bag_encoder(
    terms: list[Artifact], films: int, epochs: int, seed: int
) -> tuple[dict[str, Any], Curve]:
    """As two halves of 128 dimensions, which are as good as one whole and train side by side."""
    sample = await steps.sample_terms(terms, films)
    halves = await gather(steps.train_bag(sample, half, 128, epochs, seed) for half in range(2))
    weights = await steps.combine_bags(sample, [half.weights for half in halves])
    losses = map(fmean, zip(*(half.losses for half in halves), strict=True))
    return {"encoder": "auto", "weights": weights}, list(enumerate(losses, 1))


@dataclass(frozen=True)
class Description:
    vectors: list[Artifact]  # for each part
    trained: dict[str, Any] | None = None  # a new encoder's payload
    curve: Sequence[tuple[float, float]] = ()


async def describe(
    parts: Sequence[steps.Part],
    terms: Sequence[dict[str, Artifact]],
    encoder: str,
    stored: Model | None,
    epochs: int | None,
    seed: int,
    gpu_queue: str | None,
) -> Description:
    """The films' vectors: the user's own, or from the stored encoder, or from a new one."""
    if given := [part.vectors for part in parts if part.vectors]:
        return Description(given)
    synopses = [part["text"] for part in terms]
    curve: Curve = []
    if stored:
        payload = stored.payload
    elif encoder == "lstm":
        payload, curve = await train_lstm_encoder(parts, epochs or 5, seed, gpu_queue)
    else:
        films = sum(part.count for part in parts)
        payload, curve = await train_bag_encoder(synopses, films, epochs or 12, seed)
    if encoder == "auto":
        calls = [steps.encode_with_bag(payload["weights"], part) for part in synopses]
    else:
        network = Network(**payload)
        calls = [lstm_steps.encode_with_lstm(network, part.films).on(gpu_queue) for part in parts]
    return Description(await gather(calls), None if stored else payload, curve)


async def all_pairs(
    parts: Sequence[neighbour_steps.Prepared],
    top: int,
    scale: Scale,
    screen: neighbour_steps.Screen,
    gpu_queue: str | None,
) -> tuple[list[Artifact], list[neighbour_steps.Tile]]:
    """Each part's best lists, and the tiles of the upper triangle that they came from."""
    firsts = accumulate((part.count for part in parts), initial=0)
    sides = list(zip((part.arrays for part in parts), firsts, strict=False))
    count, screen = len(parts), "gpu" if gpu_queue else screen
    # Tiles on the diagonal are half the work, so they go last.
    places = [(row, row + gap) for gap in reversed(range(count)) for row in range(count - gap)]
    tiles = await gather(
        neighbour_steps.compare(sides[row], sides[column], top, scale, screen).on(gpu_queue)
        for row, column in places
    )
    lists: list[list[Artifact]] = [[] for _ in parts]
    for (row, column), tile in zip(places, tiles, strict=True):
        lists[row].append(tile.row_lists)
        if row != column:
            lists[column].append(tile.column_lists)
    return await gather(map(neighbour_steps.merge, lists)), tiles
