"""From vectors to graded neighbours: all pairs, a tile to a chunk."""

from functools import reduce
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from nightmill import Artifact, DataError, artifacts, step
from nightmill.tasks.films.maths import grades, neighbours
from nightmill.tasks.films.maths.grades import GRADES, METRICS, Scale
from nightmill.tasks.films.maths.terms import match_vectors, tf_idf
from nightmill.tasks.films.records import Catalogue, Graded, LeftOut, Search, Shard, SimilarResult
from nightmill.tasks.films.steps.encoding import get_terms

Screen = Literal["float32", "int8", "gpu"]
Edge = tuple[Artifact, int]  # a shard's vectors, and its first film's place in the catalogue
INT8_WORK = 3e11  # films squared, times dimensions, from which int8 repays loading torch
_SAMPLE = 600  # films, whose 180,000 pairs stand for all
_ALIKE, _NEARLY_ALL = 0.98, 0.9  # a judgement
_LOOKUP_ROWS, _LISTED = 150_000, 10_000  # they bound the size of a report and of a result
_SPARSE = ("data", "indices", "indptr", "shape")
_REMEDIES = {
    "auto": "Check that --text names the column of synopses, and that they differ.",
    "lstm": "Check that the synopses differ, or use --encoder auto.",
    "seq2seq": "Train the summariser on more pairs like these synopses, or use --encoder auto.",
    "vectors": "Check how they were made.",
}


@step
def prepare(
    films: Artifact, vectors: Artifact, terms: dict[str, Artifact], lexicon: Artifact, reason: str
) -> Shard:
    """Counts and keeps the vectors that can be compared, and gives the other films the `reason`."""
    store = artifacts()
    matrix, known = store.get_arrays(vectors)["vectors"], store.get_arrays(lexicon)
    usable = neighbours.comparable(matrix)
    names = store.get_frame(films)[["id", "title", "row"]]
    names["reason"] = np.where(usable, "", reason)
    fields = {}
    for field, stored in terms.items():
        counts = get_terms(stored).within(known[f"{field}/keys"]).counts()
        fields[field] = tf_idf(counts, known[f"{field}/weights"])
    matches = (match_vectors(fields) if fields else sparse.csr_array((len(matrix), 1)))[usable]
    arrays = {name: np.asarray(getattr(matches, name)) for name in _SPARSE}
    kept = store.put_arrays(arrays | {"vectors": matrix[usable]}) if usable.any() else None
    return Shard(store.put_frame(names), int(usable.sum()), kept)


def _block(stored: Artifact, first: int) -> neighbours.Block:
    arrays = artifacts().get_arrays(stored)
    *parts, shape = (arrays[name] for name in _SPARSE)
    return neighbours.Block(arrays["vectors"], sparse.csr_array(tuple(parts), tuple(shape)), first)


@step
def measure_vectors(edges: list[Edge], films: int, search: Search) -> tuple[Scale, Screen]:
    every, remedy = -(-films // _SAMPLE), _REMEDIES[search.encoder]
    sample = np.vstack([_block(*edge).vectors[::every].astype(float) for edge in edges])
    others = np.corrcoef(sample)[~np.eye(len(sample), dtype=bool)].reshape(len(sample), -1)
    if (alike := (others > _ALIKE).mean()) >= _NEARLY_ALL:
        raise DataError(
            f"The film vectors have collapsed: {alike:.0%} of pairs correlate above {_ALIKE}, so "
            f"nearly all are alike and their neighbours would mean nothing. {remedy}"
        )
    scale = grades.scale_for(np.sqrt(2 * sample.var(axis=0, ddof=1).sum()), search.cuts)
    # Where they are crowded, int8 is too coarse to tell a film's nearest from the rest.
    crowded = (others > others.max(axis=1, keepdims=True) - 0.04).mean() > 0.03
    return scale, "int8" if films**2 * sample.shape[1] > INT8_WORK and not crowded else "float32"


@step
def compare(rows: Edge, columns: Edge, top: int, scale: Scale, screen: Screen) -> list[Artifact]:
    """The best lists of each edge, or of the one on the diagonal. The first has the pair counts."""
    left = _block(*rows)
    right = left if rows == columns else _block(*columns)
    if screen == "float32":
        a, b, counts = neighbours.tile(left, right, top, scale)
    else:
        from nightmill.tasks.films.maths.neighbours_torch import gpu_tile, int8_tile  # torch

        a, b, counts = (gpu_tile if screen == "gpu" else int8_tile)(left, right, top, scale)
    sides = [(a, counts)] if a is b else [(a, counts), (b, np.zeros_like(counts))]
    put = artifacts().put_arrays
    return [put({"scores": one.scores, "films": one.films, "pairs": pairs}) for one, pairs in sides]


@step
def merge(lists: list[Artifact]) -> Artifact:
    best = reduce(neighbours.merged, map(artifacts().get_arrays, lists))
    return artifacts().put_arrays(best)


@step
def grade(found: Catalogue, lists: list[Artifact], scale: Scale, encoder: str) -> Graded:
    store = artifacts()
    frames = [found.left_out, *(shard.films for shard in found.shards)]
    rows = pd.concat(map(store.get_frame, frames), ignore_index=True)
    rows["label"] = rows.id.where(rows.title == "", rows.title + " (" + rows.id + ")")
    films, missing = rows[rows.reason == ""], rows[rows.reason != ""]
    ids, labels = pa.array(films.id.tolist()), films.label.tolist()
    blends = np.concatenate([store.get_arrays(one)["scores"][2].ravel().copy() for one in lists])
    blend_cuts = np.quantile(blends, [0.8, 0.6, 0.4, 0.2]).tolist()
    # With the distances negated, a score's grade is the number of cut points above it.
    cuts = np.array([grades.PEARSON_CUTS, np.negative(scale.cuts), blend_cuts])
    parts, first = [], 0
    listed, pairs = np.zeros((len(METRICS), len(GRADES)), int), np.zeros(grades.PAIR_COUNTS, int)
    shown: list[Any] = []
    for best in map(store.get_arrays, lists):
        scores, others = best["scores"], best["films"]  # (metric, film, rank)
        scores[0], scores[1] = scores[0].clip(-1, 1), -np.sqrt(-scores[1])
        levels = (scores[..., None] < cuts[:, None, None]).sum(axis=3)
        listed += [np.bincount(one.ravel(), minlength=len(GRADES)) for one in levels]
        pairs += best["pairs"]
        scores[1] = np.abs(scores[1])
        film, metric, rank = np.indices(scores.swapaxes(0, 1).shape, np.int32).reshape(3, -1)
        table = {
            "film_id": ids.take(first + film),
            "metric": pa.array(METRICS).take(metric),
            "rank": rank + 1,
            "neighbour_id": ids.take(others[metric, film, rank]),
            "score": scores[metric, film, rank],
            "grade": pa.array(GRADES).take(levels[metric, film, rank]),
        }
        parts.append(store.put_frame(pa.table(table)))
        first += scores.shape[1]
        room = _LOOKUP_ROWS // min(10, scores.shape[2]) - len(shown)
        columns = (one[2, :room, :10].tolist() for one in (others, scores.round(3), levels))
        shown += zip(*columns, strict=True)
    entries: list[Any] = [
        (label, [(labels[j], score, GRADES[level]) for j, score, level in zip(*best, strict=True)])
        for label, best in zip(labels, shown, strict=False)
    ]
    examples = [(label, *best[0]) for label, best in entries[:: -(-len(entries) // 8)]]
    missing = missing.sort_values("row", kind="stable")[:_LISTED]
    left_out = [LeftOut(one.id, one.title, one.row, one.reason) for one in missing.itertuples()]
    entries += [(m.label, [(f"Left out: {m.reason}", None, None)]) for m in missing.itertuples()]
    result = SimilarResult(
        len(films),
        int(pairs.sum()),
        scores.shape[2],
        encoder,
        found.used.version if found.used else None,
        grades.histograms(pairs, scale),
        dict(zip(METRICS, [[*grades.PEARSON_CUTS], scale.cuts, blend_cuts], strict=True)),
        {"all_pairs": grades.shares(grades.of_pairs(pairs)), "neighbours": grades.shares(listed)},
        left_out,
    )
    return Graded(result, parts, examples, store.put_json(entries), len(shown))
