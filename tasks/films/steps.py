"""From a catalogue to its terms and vectors, part by part."""

from __future__ import annotations

from collections import Counter
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any

from nightmill import (
    Artifact,
    DataError,
    File,
    Model,
    Reading,
    Table,
    artifacts,
    champion,
    find_model,
    metric,
    step,
)
from nightmill.tasks.films import catalogue, text

if TYPE_CHECKING:
    from nightmill.tasks.films.terms import Terms

FILMS_PER_PART = 12_288
MAX_NEIGHBOURS = 10_000_000  # films times --top
TRAINING_FILMS, _TRAINING_TERMS = 20_000, 2000


@dataclass(frozen=True)
class Part:
    films: Artifact
    count: int
    vectors: Artifact | None  # where the user gave them


@dataclass(frozen=True)
class Catalogue:
    parts: list[Part]
    left_out: Artifact
    reading: Reading


@dataclass(frozen=True)
class Trained:
    weights: Artifact
    losses: list[float]


@step
def stored_model(family: str, version: int | None, required: bool) -> Model | None:
    return find_model(family, version) if required or version else champion(family)


@step
def read_catalogue(
    data: Table,
    selection: catalogue.Selection,
    top: int,
    vectors: File | None,
    model: dict[str, Any],
) -> Catalogue:
    import numpy as np

    store = artifacts()
    films, left_out, reading = catalogue.read_films(data, selection)
    if selection.filters.count_words:
        films = catalogue.apply_word_filters(films, selection.filters, model, left_out)
    for reason, count in Counter(film.reason for film in left_out).items():
        reading.count_dropped(reason, count)
    if len(films) < 2:
        raise catalogue.too_few(len(films), reading)
    if len(films) * top > MAX_NEIGHBOURS:
        raise DataError(
            f"For {len(films):,} films --top is at most {MAX_NEIGHBOURS // len(films)}."
        )
    matrix = catalogue.open_vectors(vectors) if vectors else None
    if vectors and matrix is not None and len(matrix) != reading.rows:
        raise DataError(
            f"{vectors.name} has {len(matrix):,} vectors but the catalogue has {reading.rows:,} "
            "rows. Give one for each row, in the same order."
        )
    parts = []
    count = max(-(-len(films) // FILMS_PER_PART), 1 + (len(films) > 4000))
    for rows in np.array_split(np.arange(len(films)), count):
        part, given = films.iloc[rows], None
        if matrix is not None:
            exact = np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64
            given = store.put_arrays({"vectors": matrix[part.position.values - 1].astype(exact)})
        parts.append(Part(store.put_frame(part), len(part), given))
    return Catalogue(parts, store.put_json(list(map(astuple, left_out))), reading)


def put_terms(terms: Terms) -> Artifact:
    return artifacts().put_arrays(vars(terms))


def get_terms(stored: Artifact) -> Terms:
    from nightmill.tasks.films.terms import Terms

    arrays: dict[str, Any] = artifacts().get_arrays(stored)
    return Terms(**arrays)


@step
def find_terms(films: Artifact) -> dict[str, Artifact]:
    """Of the synopses, and of each column of tags."""
    from nightmill.tasks.films import terms

    table, found = artifacts().get_arrow(films), {}
    for field in ("text", *catalogue.TAGS):
        if field in table.column_names:
            cells = table[field].to_pylist()
            is_text = field == "text"
            one = terms.of_texts(cells) if is_text else terms.of_lists(map(text.listed, cells))
            found[field] = put_terms(one)
    return found


@step
def weigh_terms(parts: list[dict[str, Artifact]]) -> Artifact:
    from nightmill.tasks.films.terms import lexicon

    arrays: dict[str, Any] = {}
    for field in parts[0]:
        found = lexicon((get_terms(part[field]) for part in parts), field)
        arrays[f"{field}/keys"], arrays[f"{field}/weights"] = found
    return artifacts().put_arrays(arrays)


@step
def sample_terms(parts: list[Artifact], films: int) -> Artifact:
    from nightmill.tasks.films import bag, terms

    every = -(-films // TRAINING_FILMS)
    sample = terms.joined([get_terms(part).excerpts(every, _TRAINING_TERMS) for part in parts])
    return put_terms(bag.frequent(sample))


@step
def train_bag(sample: Artifact, member: int, width: int, epochs: int, seed: int) -> Trained:
    import numpy as np

    from nightmill.tasks.films import bag

    rng = np.random.default_rng([seed, member])
    table, losses = bag.train(get_terms(sample), width, epochs, rng)
    for epoch, loss in enumerate(losses, 1):
        metric(f"loss of half {member + 1}", epoch, loss)
    return Trained(artifacts().put_arrays({"table": table}), losses)


@step
def combine_bags(sample: Artifact, members: list[Artifact]) -> Artifact:
    from nightmill.tasks.films import bag

    tables = [artifacts().get_arrays(member)["table"] for member in members]
    return artifacts().put_arrays(bag.combine(get_terms(sample), tables))


@step
def encode_with_bag(encoder: Artifact, terms: Artifact) -> Artifact:
    from nightmill.tasks.films import bag

    vectors = bag.encode(artifacts().get_arrays(encoder), get_terms(terms))
    return artifacts().put_arrays({"vectors": vectors})
