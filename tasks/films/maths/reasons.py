"""Says in words what two films share: their traits, which are people, genres and words."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from nightmill.tasks.films.inputs import text
from nightmill.tasks.films.maths import terms
from nightmill.tasks.films.maths.terms import Terms

# In the order in which a reason names them.
_HEADINGS = {"director": "director", "cast": "actors", "genre": "genres", "text": "words"}
_NAMED = 3  # under each heading, rarest first
_SLICE = 16_384  # pairs in memory at a time


def traits_of(films: pd.DataFrame) -> tuple[Terms, pd.DataFrame]:
    """With each trait's field, and its label as it was first typed."""
    given = [(at, field) for at, field in enumerate(_HEADINGS) if field in films]
    typed: dict[str, str] = {}

    def each(cells: tuple[str, ...]) -> Iterator[str]:
        for (at, field), cell in zip(given, cells, strict=True):
            if field == "text":
                yield from [f"{at}{word}" for word in text.segment(cell) if len(word) > 1]
            else:
                for spelt, name in text.typed_names(cell).items():
                    typed.setdefault(trait := f"{at}{spelt}", name)
                    yield trait

    rows = films[[field for _, field in given]].to_numpy().tolist()
    traits, tokens, starts = terms.indexed(map(each, rows))
    fields = np.array([int(one[0]) for one in traits], np.int8)
    labels = pd.Series([typed.get(one, one[1:]) for one in traits], dtype="str")
    found = Terms(terms.hashes_of(traits), tokens, starts)
    return found, pd.DataFrame({"key": found.keys, "field": fields, "label": labels})


def index(shards: Iterable[tuple[Terms, pd.DataFrame, NDArray[Any]]]) -> tuple[Terms, pd.DataFrame]:
    """Of each shard's usable films, with the traits numbered by field and then by rarity."""
    parts = [(one.counts()[usable], labels) for one, labels, usable in shards]
    labels = pd.concat(
        labels.assign(films=np.bincount(rows.indices, minlength=len(labels)))
        for rows, labels in parts
    )
    labels["films"] = labels.groupby("key").films.transform("sum")
    labels = labels.drop_duplicates("key").sort_values(["field", "films"], kind="stable")
    keys = pd.Index(labels.key)
    tokens = [keys.get_indexer(own.key).astype(np.int32)[rows.indices] for rows, own in parts]
    starts = np.cumsum(np.concatenate([[0], *(np.diff(rows.indptr) for rows, _ in parts)]))
    traits = Terms(keys.to_numpy(), np.concatenate(tokens), starts)
    is_word = labels.field == [*_HEADINGS].index("text")
    labels = labels[~is_word | (labels.films <= max(100, len(traits) / 50))]  # "story" says nothing
    rows = traits.within(kept := labels.key.to_numpy()).counts()  # which sorts each film's traits
    return Terms(kept, rows.indices.astype(np.int32), rows.indptr), labels.reset_index(drop=True)


class Reasons:
    def __init__(self, traits: Terms, labels: pa.Table) -> None:
        parts = np.ones(len(traits.tokens), bool), traits.tokens, traits.starts.astype(np.int32)
        self.keys, self.rows = traits.keys, sparse.csr_array(parts, (len(traits), len(traits.keys)))
        self._fields, self._labels = labels["field"].to_numpy(), labels["label"].combine_chunks()
        self._leads = pa.array([", ", *(f"; {heading}: " for heading in _HEADINGS.values())])

    def of_pairs(self, own: sparse.csr_array, films: NDArray[Any], others: NDArray[Any]) -> Any:
        """Rows `films` of `own`, each with that of `others` in the catalogue."""
        # The metrics' lists have many pairs in common.
        at, pairs = pd.factorize(films.astype(np.int64) * self.rows.shape[0] + others)
        left, right = np.divmod(pairs, self.rows.shape[0])
        parts = (slice(first, first + _SLICE) for first in range(0, len(pairs), _SLICE))
        worded = [self._worded(own[left[part]] * self.rows[right[part]]) for part in parts]
        return pa.chunked_array(worded, pa.string()).take(at)

    def _worded(self, shared: sparse.csr_array) -> pa.Array:
        shared.sort_indices()
        pair, fields = shared.tocoo().row, self._fields[shared.indices]
        groups = pair * len(_HEADINGS) + fields
        place = np.arange(len(groups)) - np.searchsorted(groups, groups)
        kept = np.flatnonzero(place < _NAMED)
        leads = self._leads.take(np.where(place[kept], 0, fields[kept] + 1))
        labels = self._labels.take(shared.indices[kept]).cast(pa.string())
        pieces = pc.binary_join_element_wise(leads, labels, "")
        starts = np.searchsorted(kept, shared.indptr).astype(np.int32)
        reasons = pc.ascii_ltrim(pc.binary_join(pa.ListArray.from_arrays(starts, pieces), ""), "; ")
        return pc.if_else(np.diff(starts) > 0, reasons, "overall likeness only")
