"""The exact nearest neighbours within one tile of the all-pairs matrix, by three metrics at once.

One float32 product of the centred unit vectors gives every pair's Pearson correlation to within
`slack`, and so its distance and blend. A pair that might enter a film's list is scored again in
float64, and only that score counts. Scores are kept so that higher is better: the correlation,
minus the squared distance, and the blend. Of equal scores the earlier film wins.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy import sparse

from nightmill.tasks.films.grades import BINS, GRADES, Scale

_STRIP = 512  # rows of the tile that are in memory at a time
_NOBODY = 2**31 - 1


class Side(NamedTuple):
    """The films along one edge of a tile, with the best found for each so far."""

    vectors: NDArray[Any]
    means: NDArray[np.float64]
    spreads: NDArray[np.float64]  # lengths after centring
    first: int  # the first film's place in the catalogue
    scores: NDArray[np.float64]  # (metric, film, rank)
    films: NDArray[np.int32]
    bars: NDArray[np.float64]  # (metric, film): the last score of each list


@dataclass(frozen=True)
class Block:
    """Consecutive films. The product of two rows of `matches` is what `blend` adds to Pearson."""

    vectors: NDArray[Any]
    matches: sparse.csr_array
    first: int = 0


def moments(vectors: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64], Any]:
    """Means, lengths after centring, and the centred unit vectors in float32."""
    means, spreads = vectors.mean(axis=1, dtype=float), np.empty(len(vectors))
    units = np.empty(vectors.shape, np.float32)
    for start in range(0, len(vectors), 128):
        rows = slice(start, start + 128)
        centred = vectors[rows] - means[rows, None]
        spreads[rows] = np.sqrt(np.einsum("ij,ij->i", centred, centred))
        units[rows] = centred * (1 / spreads[rows, None])
    return means, spreads, units


def comparable(vectors: NDArray[Any]) -> NDArray[np.bool_]:
    """A vector has a correlation only when it is finite and not constant."""
    with np.errstate(all="ignore"):
        widths = vectors.max(axis=1).astype(float) - vectors.min(axis=1)
    usable: NDArray[np.bool_] = (widths > 1e-100) & (widths < 1e100)
    return usable


def side_of(block: Block, top: int) -> tuple[Side, NDArray[np.float32]]:
    means, spreads, units = moments(block.vectors)
    shape = (3, len(means), top)
    lists = np.full(shape, -np.inf), np.full(shape, _NOBODY, np.int32), np.full(shape[:2], -np.inf)
    return Side(block.vectors, means, spreads, block.first, *lists), units


def slack(width: int) -> float:
    """Twice the bound on float32's error in the product of two unit vectors."""
    return (width + 2) * 2.0**-23


@njit(cache=True, fastmath={"reassoc", "contract"}, nogil=True)  # type: ignore[untyped-decorator]
def _exact(x: Any, y: Any, x_mean: float, y_mean: float) -> tuple[float, float]:
    product = square = 0.0
    for k in range(len(x)):
        p, q = np.float64(x[k]), np.float64(y[k])
        product += (p - x_mean) * (q - y_mean)
        square += (p - q) * (p - q)
    return product, square


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _insert(scores: Any, films: Any, score: float, film: int) -> Any:
    at = len(scores)
    while at and (score > scores[at - 1] or (score == scores[at - 1] and film < films[at - 1])):
        at -= 1
        if at + 1 < len(scores):
            scores[at + 1], films[at + 1] = scores[at], films[at]
    if at < len(scores):
        scores[at], films[at] = score, film
    return scores[-1]


@njit(cache=True, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def offer(a: Side, b: Side, rows: Any, columns: Any, matches: Any) -> None:
    """Scores those pairs in float64, and puts each film in the other's lists if it belongs."""
    for at in range(len(rows)):
        i, j = rows[at], columns[at]
        product, square = _exact(a.vectors[i], b.vectors[j], a.means[i], b.means[j])
        pearson = product / (a.spreads[i] * b.spreads[j])
        for m, score in enumerate((pearson, -square, pearson + matches[at])):
            if score >= a.bars[m, i]:
                a.bars[m, i] = _insert(a.scores[m, i], a.films[m, i], score, b.first + j)
            if score >= b.bars[m, j]:
                b.bars[m, j] = _insert(b.scores[m, j], b.films[m, j], score, a.first + i)


@njit(cache=True, fastmath={"contract", "nnan", "nsz"}, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _screen(
    a: Side, b: Side, i: int, start: int, rough: Any, matches: Any, ruler: Any, cells: Any
) -> None:
    """Gives film i's pairs from `start` on their histogram cells, doubled, plus 1 for a candidate.

    It has no branches, so that it compiles to vector instructions.
    """
    error, per_bin, cut1, cut2, cut3, cut4 = ruler
    count, width = len(cells), a.vectors.shape[1]
    mean, spread = a.means[i], a.spreads[i]
    bar0, bar1, bar2 = a.bars[0, i], a.bars[1, i], a.bars[2, i]
    means, spreads = b.means[start:], b.spreads[start:]
    bars0, bars1, bars2 = b.bars[0][start:], b.bars[1][start:], b.bars[2][start:]
    for j in range(count):
        pearson, cross = np.float64(rough[j]), 2 * spread * spreads[j]
        level = spread * spread + spreads[j] * spreads[j] + width * (mean - means[j]) ** 2
        square = level - cross * pearson
        hope, near = pearson + error, cross * error + 1e-9 * level - square
        blend = hope + matches[j]
        wanted = (hope >= bar0) | (near >= bar1) | (blend >= bar2)
        wanted |= (hope >= bars0[j]) | (near >= bars1[j]) | (blend >= bars2[j])
        bins = np.sqrt(np.float32(abs(square) * per_bin * per_bin))
        cell = np.int32(min(abs(rough[j] + np.float32(1)) * np.float32(BINS / 2), _LAST_BIN))
        cell = cell * BINS + np.int32(min(bins, _LAST_BIN))
        grade = (bins > cut1) + (bins > cut2) + (bins > cut3) + (bins > cut4)
        cells[j] = (cell * _GRADES + grade) * 2 + wanted


_LAST_BIN, _GRADES, _RUN = np.float32(BINS - 1), len(GRADES), 512


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _scan(
    a: Side, b: Side, top_row: int, rough: Any, terms: Any, postings: Any, ruler: Any, counts: Any
) -> None:
    """`rough` is a strip of the tile, flush with its right edge."""
    total = len(b.means)
    matches, cells = np.zeros(total), np.empty(_RUN, np.uint16)
    rows, columns, found = np.empty(_RUN, np.int64), np.empty(_RUN, np.int64), np.empty(_RUN)
    for i in range(top_row, top_row + len(rough)):
        left = i + 1 if a.first == b.first else 0
        for at in range(terms[0][i], terms[0][i + 1]):
            term, weight = terms[1][at], np.float64(terms[2][at])
            for place in range(postings[0][term + 1] - 1, postings[0][term] - 1, -1):
                if postings[1][place] < left:
                    break
                matches[postings[1][place]] += weight * postings[2][place]
        # In short runs, so that film i's rising bars soon shut most pairs out.
        start, length = left, 32
        while start < total:
            run = cells[: min(length, total - start)]
            _screen(
                a, b, i, start, rough[i - top_row][start - total :], matches[start:], ruler, run
            )
            held = 0
            for j in range(len(run)):
                counts[run[j] >> 1] += 1
                if run[j] & 1:
                    rows[held], columns[held], found[held] = i, start + j, matches[start + j]
                    held += 1
            if held:
                offer(a, b, rows[:held], columns[:held], found)
            start, length = start + len(run), min(2 * length, _RUN)
        if terms[0][i] < terms[0][i + 1]:
            matches[left:] = 0


def _arrays(matrix: Any) -> tuple[Any, Any, Any]:
    values = matrix.data.astype(np.float32)
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), values


def tile(rows: Block, columns: Block, top: int, scale: Scale) -> tuple[Side, Side, NDArray[Any]]:
    """Both blocks' best lists, and pair counts by (Pearson bin, distance bin, distance grade).

    A block against itself is done as its upper triangle, and both sides are then the same.
    """
    is_diagonal = rows.first == columns.first
    a, a_units = side_of(rows, top)
    b, b_units = (a, a_units) if is_diagonal else side_of(columns, top)
    terms, postings = _arrays(rows.matches), _arrays(columns.matches.tocsc())
    cuts = (np.float32(cut / scale.bin_width) for cut in scale.cuts)
    ruler = (slack(a_units.shape[1]), 1 / scale.bin_width, *cuts)
    counts = np.zeros((BINS, BINS, len(GRADES)), np.int64)
    buffer = np.empty(_STRIP * len(b_units), np.float32)
    for start in range(0, len(a_units), _STRIP):
        strip, others = a_units[start : start + _STRIP], b_units[start * is_diagonal :]
        rough = buffer[: len(strip) * len(others)].reshape(len(strip), -1)
        np.matmul(strip, others.T, out=rough)
        _scan(a, b, start, rough, terms, postings, ruler, counts.ravel())
    return a, b, counts


def best_of(
    scores: Sequence[NDArray[np.float64]], films: Sequence[NDArray[np.int32]]
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Merges lists that were found for the same films in different tiles."""
    all_scores, all_films = np.concatenate(scores, axis=2), np.concatenate(films, axis=2)
    order = np.lexsort((all_films, -all_scores))[..., : scores[0].shape[2]]
    return np.take_along_axis(all_scores, order, 2), np.take_along_axis(all_films, order, 2)
