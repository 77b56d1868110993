"""From vectors to graded neighbours: all pairs, a tile to a chunk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any, Literal

from nightmill import Artifact, DataError, artifacts, step
from nightmill.tasks.films import catalogue, grades
from nightmill.tasks.films.grades import GRADES, METRICS, Scale
from nightmill.tasks.films.steps import get_terms

if TYPE_CHECKING:
    from nightmill.tasks.films.neighbours import Block

Screen = Literal["float32", "int8", "gpu"]
INT8_WORK = 3e11  # films squared, times dimensions
_SAMPLE = 600
_ALIKE, _NEARLY_ALL = 0.98, 0.9
_LOOKUP_ROWS = 150_000
_LISTED = 10_000


@dataclass(frozen=True)
class Prepared:
    """A part's films that can be compared."""

    names: Artifact
    arrays: Artifact
    sample: Artifact
    count: int
    left_out: Artifact
    left_out_count: int


@dataclass(frozen=True)
class Tile:
    row_lists: Artifact
    column_lists: Artifact
    pearson: list[int]
    distance: list[int]
    distance_grades: list[int]


@dataclass(frozen=True)
class Graded:
    rows: list[Artifact]
    blend_cuts: list[float]
    listed_grades: dict[str, list[int]]
    examples: list[tuple[str, str, float, str]]
    lookup: Artifact
    in_lookup: int
    left_out: list[catalogue.LeftOut]


@step
def prepare(
    films: Artifact,
    vectors: Artifact,
    terms: dict[str, Artifact],
    lexicon: Artifact,
    total: int,
    reason: str,
) -> Prepared:
    """`reason` is why a film may have no usable vector."""
    import numpy as np
    from scipy import sparse

    from nightmill.tasks.films.neighbours import comparable
    from nightmill.tasks.films.terms import match_vectors, tf_idf

    store = artifacts()
    matrix, known = store.get_arrays(vectors)["vectors"], store.get_arrays(lexicon)
    usable = comparable(matrix)
    left_out: list[catalogue.LeftOut] = []
    names = catalogue.leave_out(store.get_frame(films), ~usable, reason, left_out)
    fields = {}
    for field, stored in terms.items():
        counts = get_terms(stored).within(known[f"{field}/keys"]).counts()
        fields[field] = tf_idf(counts, known[f"{field}/weights"])
    matches = (match_vectors(fields) if fields else sparse.csr_array((len(matrix), 1)))[usable]
    matrix = matrix[usable]
    arrays = {name: getattr(matches, name) for name in ("data", "indices", "indptr")}
    return Prepared(
        store.put_frame(names[["id", "title"]]),
        store.put_arrays(arrays | {"vectors": matrix, "shape": np.array(matches.shape)}),
        store.put_arrays({"vectors": matrix[:: -(-total // _SAMPLE)]}),
        len(matrix),
        store.put_json(list(map(astuple, left_out))),
        len(left_out),
    )


@step
def measure_vectors(
    samples: list[Artifact], films: int, cuts: Sequence[float], remedy: str
) -> tuple[Scale, Screen]:
    import numpy as np

    sample = np.vstack([artifacts().get_arrays(one)["vectors"] for one in samples]).astype(float)
    others = np.corrcoef(sample)[~np.eye(len(sample), dtype=bool)].reshape(len(sample), -1)
    alike = (others > _ALIKE).mean()
    if alike >= _NEARLY_ALL:
        raise DataError(
            f"The film vectors have collapsed: {alike:.0%} of pairs correlate above {_ALIKE}, so "
            f"nearly all are alike and their neighbours would mean nothing. {remedy}"
        )
    scale = grades.scale_for(np.sqrt(2 * sample.var(axis=0, ddof=1).sum()), cuts)
    # int8 pays once it saves more time than torch takes to load, unless it is too coarse to tell
    # a film's nearest from the crowd.
    crowded = (others > others.max(axis=1, keepdims=True) - 0.04).mean() > 0.03
    return scale, "int8" if films**2 * sample.shape[1] > INT8_WORK and not crowded else "float32"


def _block(stored: Artifact, first: int) -> Block:
    from scipy import sparse

    from nightmill.tasks.films.neighbours import Block

    arrays = artifacts().get_arrays(stored)
    parts = (arrays["data"], arrays["indices"], arrays["indptr"])
    return Block(arrays["vectors"], sparse.csr_array(parts, tuple(arrays["shape"])), first)


@step
def compare(
    rows: tuple[Artifact, int],
    columns: tuple[Artifact, int],
    top: int,
    scale: Scale,
    screen: Screen,
) -> Tile:
    """Each side is a part's arrays and its first film's place in the catalogue."""
    from nightmill.tasks.films import neighbours

    left = _block(*rows)
    right = left if rows == columns else _block(*columns)
    if screen == "gpu":
        from nightmill.tasks.films import neighbours_gpu

        a, b, counts = neighbours_gpu.tile(left, right, top, scale)
    else:
        a, b, counts = neighbours.tile(left, right, top, scale, screen == "int8")
    row_lists = artifacts().put_arrays({"scores": a.scores, "films": a.films})
    column_lists = (
        row_lists if a is b else artifacts().put_arrays({"scores": b.scores, "films": b.films})
    )
    totals = (counts.sum(axis=others).tolist() for others in ((1, 2), (0, 2), (0, 1)))
    return Tile(row_lists, column_lists, *totals)


@step
def merge(lists: list[Artifact]) -> Artifact:
    from nightmill.tasks.films.neighbours import best_of

    best = artifacts().get_arrays(lists[0])
    for more in map(artifacts().get_arrays, lists[1:]):
        both = [best["scores"], more["scores"]], [best["films"], more["films"]]
        best["scores"], best["films"] = best_of(*both)
    return artifacts().put_arrays(best)


@step
def grade(
    names: list[Artifact], lists: list[Artifact], left_out: list[Artifact], scale: Scale
) -> Graded:
    import numpy as np
    import pyarrow as pa

    store = artifacts()
    films = pa.concat_tables(map(store.get_arrow, names)).combine_chunks()
    blends = np.concatenate([store.get_arrays(one)["scores"][2].ravel().copy() for one in lists])
    blend_cuts = np.quantile(blends, [0.8, 0.6, 0.4, 0.2])
    # With the distances negated, a score's grade is the number of cut points above it.
    cuts = np.array([grades.PEARSON_CUTS, np.negative(scale.cuts), blend_cuts])
    parts, first = [], 0
    counts = np.zeros((len(METRICS), len(GRADES)), int)
    shown: list[Any] = []
    for best in map(store.get_arrays, lists):
        scores, others = best["scores"], best["films"]  # (metric, film, rank)
        scores[0], scores[1] = scores[0].clip(-1, 1), -np.sqrt(-scores[1])
        levels = (scores[..., None] < cuts[:, None, None]).sum(axis=3)
        counts += [np.bincount(one.ravel(), minlength=len(GRADES)) for one in levels]
        scores[1] = np.abs(scores[1])
        film, metric, rank = np.indices(scores.swapaxes(0, 1).shape, np.int32).reshape(3, -1)
        table = {
            "film_id": films["id"].take(first + film),
            "metric": pa.array(METRICS).take(metric),
            "rank": rank + 1,
            "neighbour_id": films["id"].take(others[metric, film, rank]),
            "score": scores[metric, film, rank],
            "grade": pa.array(GRADES).take(levels[metric, film, rank]),
        }
        parts.append(store.put_frame(pa.table(table)))
        first += scores.shape[1]
        room = _LOOKUP_ROWS // min(10, scores.shape[2]) - len(shown)
        columns = (one[2, :room, :10].tolist() for one in (others, scores.round(3), levels))
        shown += zip(*columns, strict=True)
    labels = list(map(_label, films["id"].to_pylist(), films["title"].to_pylist()))
    entries: list[Any] = [
        (label, [(labels[j], score, GRADES[level]) for j, score, level in zip(*best, strict=True)])
        for label, best in zip(labels, shown, strict=False)
    ]
    examples = [(label, *best[0]) for label, best in entries[:: -(-len(entries) // 8)]]
    missing = [catalogue.LeftOut(*film) for one in left_out for film in store.get_json(one)]
    missing = sorted(missing, key=lambda film: film.row)[:_LISTED]
    entries += [(_label(m.id, m.title), [(f"Left out: {m.reason}", None, None)]) for m in missing]
    listed = dict(zip(METRICS, counts.tolist(), strict=True))
    lookup = store.put_json(entries)
    return Graded(parts, blend_cuts.tolist(), listed, examples, lookup, len(shown), missing)


def _label(film_id: str, title: str) -> str:
    return f"{title} ({film_id})" if title else film_id
