"""Each job's report."""

from collections.abc import Collection
from itertools import pairwise
from typing import Any

from nightmill import Chart, Grid, Lookup, Reading, Report, Series, counted
from nightmill.tasks.films.records import TAGS, Curve, Graded, Histogram, Shares, SummariserResult

_ENCODERS = {
    "auto": "an encoder that learnt from the catalogue",
    "lstm": "an LSTM that learnt from the catalogue",
    "seq2seq": "the summariser's encoder",
    "vectors": "the vectors that you gave",
}


def _loss_chart(curve: Curve) -> Chart:
    epochs, losses = zip(*curve[:: len(curve) // 2000 + 1], strict=True)
    line = Series("Training loss", epochs, losses, "line" if len(curve) > 1 else "points")
    return Chart("Training", [line], "Epoch", "Loss", "It should fall, and then level off.")


def summariser(result: SummariserResult, tested: int, curve: Curve) -> Report:
    ours, plain = result.rouge["ROUGE-L"], result.first_words_rouge["ROUGE-L"]
    which = "it had not seen" if result.held_out else "it trained on, as none was held out"
    answer = [
        f"The summariser learnt from {counted(result.pairs, 'pair')} and knows "
        f"{result.vocabulary:,} words, which make up {result.known_share:.0%} of the text.",
        f"On {counted(tested, 'pair')} that {which}, it scores {ours:.3f} (ROUGE-L; 1 is perfect). "
        f"Taking each text's first words scores {plain:.3f}"
        + ("." if ours > plain else ", so it needs more pairs or epochs to write well."),
    ]
    if coverage := result.word_vectors:
        answer.append(
            f"The word vectors cover {counted(int(coverage['found']), 'word')}: "
            f"{coverage['share_of_vocabulary']:.0%} of the vocabulary and "
            f"{coverage['share_of_text']:.0%} of its uses."
        )
    scores = {"Summariser": result.rouge, "First words": result.first_words_rouge}
    rows: list[Any] = [(name, *(round(x, 3) for x in one.values())) for name, one in scores.items()]
    overlap = Grid("Overlap with the true summaries", ["Method", *result.rouge], rows)
    rows = [list(sample.values()) for sample in result.samples]
    samples = Grid("Sample summaries", ["Text", "True summary", "Written"], rows)
    return Report(answer, [overlap, samples, _loss_chart(curve)])


def _histogram_chart(name: str, histogram: Histogram, note: str) -> Chart:
    middles = [(low + high) / 2 for low, high in pairwise(histogram.edges)]
    bars = Series("Pairs", middles, histogram.counts, "bars")
    return Chart(f"{name} of all pairs", [bars], name, "Pairs", note)


def _grade_chart(title: str, shares: Shares, note: str = "") -> Chart:
    bars = [
        Series(metric, list(one), [round(100 * share, 3) for share in one.values()], "bars")
        for metric, one in shares.items()
    ]
    return Chart(title, bars, "Grade", "Share (%)", note)


def neighbours(graded: Graded, roles: Collection[str], curve: Curve, reading: Reading) -> Report:
    result = graded.result
    extras = ["the words that they share"] if "text" in roles else []
    extras += [tag for tag in TAGS if tag in roles]
    answer = [
        f"Each of {result.films:,} films has its {result.top} most similar, found among all "
        f"{counted(result.pairs, 'pair')}.",
        f"Films are compared by {_ENCODERS[result.encoder]}. Order from the 'blend' list"
        + (f", which also counts {' and '.join(extras)}." if extras else "."),
    ]
    if reading.dropped:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in reading.dropped.items())
        answer.append(f"Some rows were left out ({reasons}).")
    partly = f"The first {graded.in_lookup:,} films. " if graded.in_lookup < result.films else ""
    cuts = ", ".join(f"{cut:g}" for cut in result.grade_cuts["euclidean"])
    histograms, of_listed = result.histograms, result.grade_shares["neighbours"]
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
            f"Lower is more alike; grades change at {cuts}. "
            "The last bar holds all greater distances too.",
        ),
        _grade_chart("Grades of the listed neighbours", of_listed, "Blend is graded by fifths."),
        _grade_chart("Grades of all pairs", result.grade_shares["all_pairs"]),
    ]
    if curve:
        sections.append(_loss_chart(curve))
    if result.left_out:
        rows = [(film.row, film.id, film.title, film.reason) for film in result.left_out[:200]]
        note = "The first 200; the job's result lists more." if len(result.left_out) > 200 else ""
        sections.append(Grid("Films left out", ["Row", "Id", "Title", "Reason"], rows, note))
    return Report(answer, sections)
