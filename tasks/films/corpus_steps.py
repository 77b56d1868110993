"""From pairs of text and summary to numbered words, in parts of bounded size."""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from nightmill import Artifact, DataError, File, Reading, Table, artifacts, log, step
from nightmill.storage.reading import layout
from nightmill.tasks.films import corpus, text
from nightmill.tasks.films.text import Filters

CHARACTERS_PER_PART = 1_000_000
LONGEST_TEXT, LONGEST_SUMMARY = 400, 60  # words, in training
MAX_PAIRS = 5_000_000
WIDTH = 300
TEST_PAIRS = 500


@dataclass(frozen=True)
class Split:
    parts: list[Artifact]
    stop_words: Artifact
    reading: Reading


@dataclass(frozen=True)
class Segmented:
    pairs: Artifact
    counts: Artifact


@dataclass(frozen=True)
class Vocabulary:
    words: Artifact
    size: int
    known_share: float  # of all words read
    width: int
    vectors: Artifact | None = None
    coverage: dict[str, float] | None = None


@dataclass(frozen=True)
class Lesson:
    """A part, ready to train on."""

    ids: Artifact
    pairs: int
    words: int
    test: Artifact
    held_out: int
    reading: Reading


def is_held_out(cleaned: str) -> bool:
    """By the text alone, so that no version of a model has trained on another's test pairs."""
    return zlib.crc32(cleaned.encode()) % 20 == 0


def numbered(texts: Iterable[list[str]], vocabulary: list[str]) -> list[Any]:
    import numpy as np

    places = {word: place for place, word in enumerate(vocabulary)}
    return [np.array([places.get(word, text.UNK) for word in words], np.int32) for words in texts]


def put_texts(texts: list[Any]) -> Artifact:
    import numpy as np

    ids = np.concatenate([np.zeros(0, np.int32), *texts])
    return artifacts().put_arrays({"ids": ids, "ends": np.cumsum(list(map(len, texts)), dtype=int)})


def get_texts(stored: Artifact) -> list[Any]:
    import numpy as np

    arrays = artifacts().get_arrays(stored)
    return np.split(arrays["ids"], arrays["ends"])[:-1]


@step
def split_pairs(
    pairs: Table, text_column: str | None, summary_column: str | None, stop_words: File | None
) -> Split:
    store, reading = artifacts(), Reading()
    skipped: Collection[str] = text.STOP_WORDS
    if stop_words:
        with layout.open_text(store, stop_words) as stream:
            skipped = set(text.fold(stream.read()).split())
    parts, held, size = [], [], 0
    for count, pair in enumerate(corpus.read_pairs(pairs, text_column, summary_column, reading)):
        if count == MAX_PAIRS:
            raise DataError(f"The limit is {MAX_PAIRS:,} pairs. Train on a part of them.")
        held.append(pair)
        size += len(pair[0]) + len(pair[1])
        if size >= CHARACTERS_PER_PART:
            parts.append(store.put_json(held))
            held, size = [], 0
    parts += [store.put_json(held)] if held else []
    return Split(parts, store.put_json(sorted(skipped)), reading)


@step
def segment_pairs(part: Artifact, chinese_only: bool, stop_words: Artifact) -> Segmented:
    store = artifacts()
    skipped = set(store.get_json(stop_words))
    counts: Counter[str] = Counter()
    pairs: list[tuple[list[str], list[str], str, bool]] = []
    for source, summary in store.get_json(part):
        words = text.segment(text.clean(source, chinese_only), skipped)
        wanted = text.segment(text.clean(summary, chinese_only), ())
        is_test = is_held_out(text.clean(source))
        pairs.append((words, wanted, source if is_test or len(pairs) < 20 else "", is_test))
        if words and wanted and not is_test:
            counts.update(words + wanted)
    return Segmented(store.put_json(pairs), store.put_json(counts))


@step
def choose_words(parts: list[Artifact], limit: int, word_vectors: File | None) -> Vocabulary:
    import numpy as np

    store = artifacts()
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(store.get_json(part))
    words = text.vocabulary_of(counts, limit)
    if len(words) == len(text.MARKS):
        raise DataError(
            f"No word is seen more than {text.RARE} times among the {counts.total():,} in usable "
            "pairs, so there is nothing to learn. Give more pairs, or loosen the filters."
        )
    known = sum(counts[word] for word in words)
    stored, share = store.put_json(words), known / counts.total()
    if word_vectors is None:
        return Vocabulary(stored, len(words), share, WIDTH)
    found, width = corpus.read_word_vectors(word_vectors, words)
    coverage = {
        "found": len(found),
        "share_of_vocabulary": len(found) / (len(words) - len(text.MARKS)),
        "share_of_text": sum(counts[words[place]] for place in found) / known,
    }
    if not found:
        log(f"{word_vectors.name} has no word of the vocabulary. Is it UTF-8?", "warning")
        return Vocabulary(stored, len(words), share, WIDTH, None, coverage)
    vectors = store.put_arrays(
        {"places": np.array(list(found)), "table": np.array([*found.values()])}
    )
    return Vocabulary(stored, len(words), share, width, vectors, coverage)


@step
def number_pairs(part: Artifact, vocabulary: Artifact, filters: Filters) -> Lesson:
    store, reading = artifacts(), Reading()
    words = store.get_json(vocabulary)
    known = set(words)
    taught, test, seen = [], [], []
    for source, wanted, original, is_test in store.get_json(part):
        reason = filters.objection(source, known) if source and wanted else "no text or no summary"
        if reason:
            reading.count_dropped(reason, 1)
        elif is_test:
            test.append((original, text.join(wanted)))
        else:
            seen += [(original, text.join(wanted))] if original else []
            for name, one, limit in (
                ("text", source, LONGEST_TEXT),
                ("summary", wanted, LONGEST_SUMMARY),
            ):
                reading.count_cells(name, f"cut to {limit} words", int(len(one) > limit))
                taught.append(one[:limit])
    ids = put_texts(numbered(taught, words))  # each text, then its summary
    # A very small file may have no test pair; its samples then come from the training pairs.
    tested = store.put_json(test[:TEST_PAIRS] or seen)
    return Lesson(ids, len(taught) // 2, sum(map(len, taught)), tested, len(test), reading)
