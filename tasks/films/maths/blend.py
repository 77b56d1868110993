"""What `blend` adds to the Pearson correlation: a weighted cosine of terms, genres and people."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from nightmill.tasks.films.maths.bag import Floats, unit
from nightmill.tasks.films.maths.terms import Terms
from nightmill.tasks.films.records import Weights

Lexicon = dict[str, NDArray[Any]]  # for each field: keys, weights, pivot and cap
Fields = dict[str, sparse.csr_array]  # (film, term)

# Where learning starts, by the encoder's version. Version 1 learns nothing.
_WEIGHTS = {
    1: {"text": 8.0, "genre": 0.6, "director": 0.5, "cast": 1.0},
    2: {"text": 9.0, "genre": 1.5, "director": 10.0, "cast": 10.0},
}
_LEAST_TEXT_WEIGHT = 8.0
# The most that one shared word or name adds to a cosine, so that none decides a match alone.
_CAPS = {"text": 0.1, "director": 0.15, "cast": 0.15}
# Lengths are drawn this far towards the usual one, or a short text's words would count for more.
_PIVOT = 0.6
# Terms in a synopsis at which a pretrained model and our own signals count alike. Ours learn more
# from long texts, of which such a model reads only the beginning.
_EVEN_LENGTH = 120


def lexicon(shards: Iterable[Terms], field: str, version: int) -> Lexicon:
    """The terms by which films can match, and how they are weighed."""
    keys, total, filled = np.zeros(0, np.uint64), 0, 0
    sums = np.zeros((3, 0))
    for shard in shards:
        counts = shard.counts()
        at, keys = pd.factorize(np.append(keys, shard.keys))
        amounts = (None, counts.data, (1 + np.log(counts.data)) ** 2)
        both = np.hstack([sums, [np.bincount(counts.indices, one) for one in amounts]])
        sums = np.array([np.bincount(at, one) for one in both])
        total, filled = total + len(shard), filled + int(np.diff(shard.starts).astype(bool).sum())
    films, uses, squares = sums
    weights = np.log((total + 1) / films)
    if field == "text":
        # A term that returns within one synopsis is mostly a name or its subject. The commonest
        # terms would take most of the time, and the encoder already covers them.
        useful = films <= max(100, total / 20)
        weights = weights**1.5 * np.sqrt((uses + 1) / (films + 1))
        keys, weights, squares = keys[useful], weights[useful], squares[useful]
    elif field == "genre" and version > 1:  # a common genre says as much of the audience
        weights = np.ones(len(keys))
    usual = weights**2 @ squares / max(filled, 1)
    pivot, cap = (_PIVOT, _CAPS[field]) if field in _CAPS and version > 1 else (0, 1)
    return {
        f"{field}/keys": keys,
        f"{field}/weights": weights.astype(np.float32),
        f"{field}/limits": np.array([usual, pivot, cap]),
    }


def term_vectors(terms: Terms, known: Lexicon, field: str) -> sparse.csr_array:
    """TF-IDF, with pivoted lengths and a cap on each term."""
    rows = terms.within(known[f"{field}/keys"]).counts()
    usual, pivot, cap = known[f"{field}/limits"]
    values = (1 + np.log(rows.data)) * known[f"{field}/weights"][rows.indices]
    film = np.repeat(np.arange(len(terms)), np.diff(rows.indptr))
    lengths = np.sqrt((1 - pivot) * np.bincount(film, values * values) + pivot * usual)
    rows.data = np.minimum(values / lengths[film], cap**0.5).astype(np.float32)
    return rows


def own_share(terms_per_film: float) -> float:
    """Of the synopsis's part in the blend, beside a pretrained model."""
    return round(terms_per_film / (terms_per_film + _EVEN_LENGTH), 2)


def starting_weights(fields: Fields, version: int, own_share: float) -> Weights:
    weights = {field: _WEIGHTS[version][field] for field in fields}
    if "text" in fields:
        # Long synopses teach the encoder more, which leaves a little less for their terms to add.
        length = fields["text"].nnz / fields["text"].shape[0]
        weight = max(_LEAST_TEXT_WEIGHT, weights["text"] - max(0, length - 30) / 50)
        weights["text"] = round(weight * own_share, 1)
    return weights


def centred(vectors: NDArray[Any]) -> Floats:
    """The product of two rows is their Pearson correlation."""
    return unit(vectors - vectors.mean(axis=1, keepdims=True))


def with_pretrained(own: Floats, pretrained: NDArray[Any], own_share: float) -> Floats:
    """Side by side, so that their correlation is a weighted mean of the two."""
    others = centred(pretrained.astype(np.float32))
    return np.hstack([centred(own) * own_share**0.5, others * (1 - own_share) ** 0.5])


def match_vectors(fields: Fields, weights: Weights, films: int) -> sparse.csr_array:
    """Side by side, scaled so that the product of two rows is the weighted sum of cosines."""
    scaled = [fields[field] * weight**0.5 for field, weight in weights.items()]
    matrix = sparse.hstack([*scaled, sparse.csr_array((films, 1), dtype=np.float32)], "csr")
    # On this grid float64 sums the products exactly, so equal films tie in any order of summing.
    matrix.data = (np.round(matrix.data * 2**20) / 2**20).astype(np.float32)
    return matrix
