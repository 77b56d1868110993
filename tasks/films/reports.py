"""Each job's result and report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from nightmill import Chart, Grid, Lookup, Reading, Report, Series
from nightmill.tasks.films import grades, rouge, text
from nightmill.tasks.films.catalogue import TAGS
from nightmill.tasks.films.corpus_steps import Lesson, Vocabulary
from nightmill.tasks.films.grades import BINS, GRADES, Scale
from nightmill.tasks.films.lstm_steps import Examined, Machine
from nightmill.tasks.films.neighbour_steps import Graded, Tile

_ENCODERS = {
    "auto": "an encoder that learnt from the catalogue",
    "lstm": "an LSTM that learnt from the catalogue",
    "seq2seq": "the summariser's encoder",
    "vectors": "the vectors that you gave",
}


@dataclass(frozen=True)
class Method:
    encoder: str
    stored_version: int | None
    columns: dict[str, str]
    curve: Sequence[tuple[float, float]]


def _loss_chart(curve: Sequence[tuple[float, float]]) -> Chart:
    epochs, losses = zip(*curve[:: len(curve) // 2000 + 1], strict=True)
    line = Series("Training loss", epochs, losses, "line" if len(curve) > 1 else "points")
    return Chart("Training", [line], "Epoch", "Loss", "It should fall, and then level off.")


def of_summariser(
    lessons: Sequence[Lesson],
    words: Vocabulary,
    machine: Machine,
    curve: Sequence[tuple[float, float]],
    examined: Examined,
) -> tuple[dict[str, Any], Report]:
    pairs, held_out = sum(one.pairs for one in lessons), sum(one.held_out for one in lessons)
    known = words.size - len(text.MARKS)
    result = {
        "pairs": pairs,
        "held_out": held_out,
        "vocabulary": known,
        "known_share": words.known_share,
        "word_vectors": words.coverage,
        "loss": curve[-1][1],
        "rouge": examined.rouge,
        "first_words_rouge": examined.first_words,
        "samples": [
            dict(zip(("text", "summary", "written"), s, strict=True)) for s in examined.samples
        ],
        "device": "cuda" if machine.cuda else "cpu",
        "precision": "bfloat16" if machine.bfloat16 else "float32",
    }
    ours, plain = examined.rouge["ROUGE-L"], examined.first_words["ROUGE-L"]
    tested_on = "that it had not seen" if held_out else "that it trained on, as none was held out"
    answer = [
        f"The summariser learnt from {pairs:,} pairs and knows {known:,} words, which make up "
        f"{words.known_share:.0%} of the text.",
        f"On {examined.pairs:,} pairs {tested_on}, it scores {ours:.3f} (ROUGE-L; 1 is perfect). "
        f"Taking each text's first words scores {plain:.3f}"
        + ("." if ours > plain else ", so it needs more pairs or epochs to write well."),
    ]
    if coverage := words.coverage:
        answer.append(
            f"The word vectors cover {coverage['found']:,.0f} words: "
            f"{coverage['share_of_vocabulary']:.0%} of the vocabulary and "
            f"{coverage['share_of_text']:.0%} of its uses."
        )
    scores = {"Summariser": examined.rouge, "First words": examined.first_words}
    rows: list[Any] = [
        (name, *(round(value, 3) for value in one.values())) for name, one in scores.items()
    ]
    return result, Report(
        answer,
        [
            Grid("Overlap with the true summaries", ["Method", *rouge.NAMES], rows),
            Grid("Sample summaries", ["Text", "True summary", "Written"], examined.samples),
            _loss_chart(curve),
        ],
    )


def _summed(lists: Iterable[list[int]]) -> list[int]:
    return [sum(counts) for counts in zip(*lists, strict=True)]


def _shares(counts: dict[str, list[int]]) -> dict[str, dict[str, float]]:
    return {
        metric: {grade: count / sum(one) for grade, count in zip(GRADES, one, strict=True)}
        for metric, one in counts.items()
    }


def _histogram_chart(name: str, histogram: dict[str, Any], note: str) -> Chart:
    edges = histogram["edges"]
    middles = [(edges[at] + edges[at + 1]) / 2 for at in range(BINS)]
    bars = Series("Pairs", middles, histogram["counts"], "bars")
    return Chart(f"{name} of all pairs", [bars], name, "Pairs", note)


def _grade_chart(title: str, shares: dict[str, dict[str, float]], note: str = "") -> Chart:
    bars = [
        Series(metric, GRADES, [round(100 * share, 3) for share in one.values()], "bars")
        for metric, one in shares.items()
    ]
    return Chart(title, bars, "Grade", "Share (%)", note)


def of_neighbours(
    films: int,
    top: int,
    method: Method,
    scale: Scale,
    tiles: Sequence[Tile],
    graded: Graded,
    reading: Reading,
) -> tuple[dict[str, Any], Report]:
    pearson = _summed(tile.pearson for tile in tiles)
    histograms = {
        "pearson": {
            "edges": [round(2 * at / BINS - 1, 2) for at in range(BINS + 1)],
            "counts": pearson,
        },
        "euclidean": {
            "edges": [float(f"{at * scale.bin_width:.6g}") for at in range(BINS + 1)],
            "counts": _summed(tile.distance for tile in tiles),
        },
    }
    of_pairs = _shares(
        {
            "pearson": grades.pearson_grade_counts(pearson),
            "euclidean": _summed(tile.distance_grades for tile in tiles),
        }
    )
    of_listed = _shares(graded.listed_grades)
    result = {
        "films": films,
        "pairs": sum(pearson),
        "top": top,
        "encoder": method.encoder,
        "stored_version": method.stored_version,
        "histograms": histograms,
        "grade_cuts": {
            "pearson": grades.PEARSON_CUTS,
            "euclidean": scale.cuts,
            "blend": graded.blend_cuts,
        },
        "grade_shares": {"all_pairs": of_pairs, "neighbours": of_listed},
        "left_out": graded.left_out,
    }
    version = f" (stored version {method.stored_version})" if method.stored_version else ""
    extras = ["the words that they share"] if "text" in method.columns else []
    extras += [tag for tag in TAGS if tag in method.columns]
    answer = [
        f"Each of {films:,} films has its {top} most similar, found among all "
        f"{sum(pearson):,} pairs.",
        f"Films are compared by {_ENCODERS[method.encoder]}{version}. Order from the 'blend' list"
        + (f", which also counts {' and '.join(extras)}." if extras else "."),
    ]
    if reading.dropped:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in reading.dropped.items())
        answer.append(f"Some rows were left out ({reasons}).")
    partly = f"The first {graded.in_lookup:,} films. " if graded.in_lookup < films else ""
    sections: list[Chart | Grid | Lookup] = [
        Lookup(
            "Look up a film",
            ["Similar film", "Score", "Grade"],
            graded.lookup,
            f"{partly}These are the blend lists; the table film_neighbours has all three metrics.",
        ),
        Grid("Examples", ["Film", "Most similar", "Score", "Grade"], graded.examples),
        _histogram_chart("Pearson correlation", histograms["pearson"], "Higher is more alike."),
        _histogram_chart(
            "Euclidean distance",
            histograms["euclidean"],
            f"Lower is more alike; grades change at {', '.join(f'{c:g}' for c in scale.cuts)}. "
            "The last bar holds all greater distances too.",
        ),
        _grade_chart("Grades of the listed neighbours", of_listed, "Blend is graded by fifths."),
        _grade_chart("Grades of all pairs", of_pairs),
    ]
    if method.curve:
        sections.append(_loss_chart(method.curve))
    if graded.left_out:
        rows = [(film.row, film.id, film.title, film.reason) for film in graded.left_out[:200]]
        note = "The first 200; the job's result lists more." if len(graded.left_out) > 200 else ""
        sections.append(Grid("Films left out", ["Row", "Id", "Title", "Reason"], rows, note))
    return result, Report(answer, sections)
