"""The all-pairs search against a float64 brute force."""

from functools import reduce

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from nightmill.tasks.films.maths import blend, grades, neighbours, neighbours_torch
from nightmill.tasks.films.maths.neighbours import Block

FILMS = 700
EVERY_FILM = np.ones(FILMS, bool)
TILES = {
    "float32": neighbours.tile,
    "int8": neighbours_torch.int8_tile,
    "gpu code": neighbours_torch.gpu_tile,
}
pytestmark = [pytest.mark.filterwarnings("ignore:Sparse CSR"), pytest.mark.cuda]


def vectors_of(kind):
    rng = np.random.default_rng(3)
    plain = rng.standard_normal((FILMS, 48))
    few = plain[rng.integers(0, 30, FILMS)]
    return {
        "plain": plain.astype(np.float32),
        "near duplicates": few + 1e-5 * plain,  # float32 cannot tell these apart
        "duplicates": few.astype(np.float32),
        "uneven": plain * 10 ** rng.uniform(-3, 3, (FILMS, 1)) + rng.normal(0, 50, (FILMS, 1)),
        "ever closer": np.cumsum(plain / np.arange(1, FILMS + 1)[:, None], axis=0),
    }[kind]


def some_matches():
    fields = {"text": sparse.random_array((FILMS, 90), density=0.02, rng=1)}
    return blend.match_vectors(fields, {"text": 8}, FILMS)


def brute_force(vectors, matches):
    vectors, matches = vectors.astype(float), matches.toarray().astype(float)
    pearson = 1 - cdist(vectors, vectors, "correlation")
    scores = np.array(
        [pearson, -cdist(vectors, vectors, "sqeuclidean"), pearson + matches @ matches.T]
    )
    scores[:, np.arange(FILMS), np.arange(FILMS)] = -np.inf
    return scores


def search(tile, vectors, matches, edges, top, scale, allowed=EVERY_FILM):
    blocks = [Block(vectors[a:b], matches[a:b], allowed[a:b], a) for a, b in edges]
    found = [[] for _ in blocks]
    for row in range(len(blocks)):
        for column in range(row, len(blocks)):
            a, b, pairs = tile(blocks[row], blocks[column], top, scale)
            found[row].append(a._asdict() | {"pairs": pairs})
            found[column] += [b._asdict() | {"pairs": 0}] * (row != column)
    best = [reduce(neighbours.merged, lists) for lists in found]
    scores, films = (np.hstack([one[name] for one in best]) for name in ("scores", "films"))
    return scores, films, sum(one["pairs"] for one in best)


@pytest.mark.parametrize("tile", TILES.values(), ids=TILES)
@pytest.mark.parametrize(
    "kind", ["plain", "near duplicates", "duplicates", "uneven", "ever closer"]
)
def test_neighbours_equal_a_float64_brute_force(tile, kind, monkeypatch):
    monkeypatch.setattr(neighbours, "_WAITING", 20_000)  # so that it fills up
    vectors = vectors_of(kind)
    matches = some_matches()
    truth = brute_force(vectors, matches)
    wanted = np.argsort(-truth, axis=2, kind="stable")[..., :5]
    for edges in [(0, FILMS)], [(0, 1), (1, 560), (560, FILMS)]:
        scores, films, _ = search(tile, vectors, matches, edges, 5, grades.scale_for(10))
        np.testing.assert_allclose(scores, np.take_along_axis(truth, wanted, 2), 1e-12, 1e-14)
        # Another film may stand in only where float64 itself cannot tell the two apart.
        np.testing.assert_allclose(scores, np.take_along_axis(truth, films, 2), 1e-12, 1e-14)
        if kind in ("plain", "duplicates", "uneven"):
            assert (films == wanted).all()
        assert (films[1] == wanted[1]).all()


@pytest.mark.parametrize("tile", TILES.values(), ids=TILES)
@pytest.mark.parametrize("every", [9, 300])
def test_lists_hold_the_best_of_the_allowed_films_alone(tile, every):
    vectors, matches, allowed = vectors_of("plain"), some_matches(), np.arange(FILMS) % every == 0
    truth = np.where(allowed, brute_force(vectors, matches), -np.inf)
    wanted = np.argsort(-truth, axis=2, kind="stable")[..., :5]
    wanted[np.take_along_axis(truth, wanted, 2) == -np.inf] = neighbours.NOBODY
    edges, scale = [(0, 560), (560, FILMS)], grades.scale_for(10)
    assert (search(tile, vectors, matches, edges, 5, scale, allowed)[1] == wanted).all()


@pytest.mark.parametrize(
    "tile", [neighbours.tile, neighbours_torch.gpu_tile], ids=["cpu", "gpu code"]
)
def test_histograms_and_grades_count_each_pair_once(tile):
    vectors, matches = vectors_of("plain")[:, :6].copy(), sparse.csr_array((FILMS, 1))
    scale = grades.scale_for(3, [1, 2, 3.3, 4])
    counts = search(tile, vectors, matches, [(0, 600), (600, FILMS)], 3, scale)[2]
    pearson, square, _ = brute_force(vectors, matches)[:, *np.triu_indices(FILMS, 1)]
    distance = np.sqrt(-square)
    assert counts.sum() == len(pearson)
    for ours, theirs in [
        (counts.sum((1, 2)), np.histogram(pearson, 40, (-1, 1))[0]),
        (counts.sum((0, 2)), np.histogram(distance, [*np.arange(40) * 0.15, np.inf])[0]),
        (counts.sum((0, 1)), np.histogram(distance, [0, 1, 2, 3.3, 4, np.inf])[0]),
        (
            grades.of_pairs(counts)[0],
            np.histogram(pearson, [-1, 0.2, 0.4, 0.6, 0.8, 1])[0][::-1],
        ),
    ]:
        np.testing.assert_allclose(ours, theirs, atol=3)  # float32, at the very edge of a bin
