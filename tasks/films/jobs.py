"""Similar films."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

from nightmill import (
    ColumnOf,
    DataError,
    File,
    GpuQueue,
    ModelVersion,
    NewModel,
    Outcome,
    Promote,
    Rows,
    Seed,
    Table,
    about,
    artifacts,
    find_model,
    gather,
    job,
    progress,
)
from nightmill.storage.reading import layout
from nightmill.tasks.films import (
    catalogue,
    corpus_steps,
    flows,
    lstm_steps,
    neighbour_steps,
    reports,
    steps,
)
from nightmill.tasks.films.lstm_steps import SUMMARISER, Network, Schooling
from nightmill.tasks.films.text import Filters

# Each encoder's family in the registry.
_FAMILIES = {"seq2seq": SUMMARISER, "auto": "films-bag", "lstm": "films-lstm"}
_REMEDIES = {
    "auto": "Check that --text names the column of synopses, and that they differ.",
    "lstm": "Check that the synopses differ, or use --encoder auto.",
    "seq2seq": "Train the summariser on more pairs like these synopses, or use --encoder auto.",
}

ChineseOnly = Annotated[bool, about("Keep Chinese characters only")]
MinWords = Annotated[int | None, about("Leave out texts of fewer words; classically 10", ge=1)]
MaxWords = Annotated[int | None, about("Leave out texts of more words; classically 54", ge=1)]
MaxUnknown = Annotated[
    int | None, about("Leave out texts with more unknown words; classically 2", ge=0)
]


def _check_filters(given: Any) -> None:
    if given.min_words and given.max_words and given.min_words > given.max_words:
        raise DataError("--min-words is above --max-words, so no text could pass.")


@job("films.summariser", check=_check_filters)
async def summariser(
    pairs: Annotated[Table, about("Texts with their summaries: a table or an LCSTS file")],
    word_vectors: Annotated[File | None, about("A word2vec text file to start from")] = None,
    text: Annotated[str | None, ColumnOf("pairs"), about("Column of texts")] = None,
    summary: Annotated[str | None, ColumnOf("pairs"), about("Column of summaries")] = None,
    epochs: Annotated[int, about("Passes over the pairs", ge=1, le=200)] = 6,
    hidden: Annotated[int, about("Units of each LSTM", ge=8, le=1024)] = 256,
    batch: Annotated[int, about("Pairs for each update", ge=1, le=1024)] = 64,
    vocabulary: Annotated[int, about("The most words to know", ge=10, le=100_000)] = 20_000,
    stop_words: Annotated[File | None, about("Words to skip, in place of the usual ones")] = None,
    chinese_only: ChineseOnly = False,
    min_words: MinWords = None,
    max_words: MaxWords = None,
    max_unknown: MaxUnknown = None,
    gpu_queue: GpuQueue = None,
    promote: Promote = False,
    seed: Seed = 0,
) -> Outcome:
    """Train a sequence-to-sequence summariser, whose encoder can describe films."""
    progress(0, "reading")
    filters = Filters(chinese_only, min_words, max_words, max_unknown)
    split = await corpus_steps.split_pairs(pairs, text, summary, stop_words)
    segmented = await gather(
        corpus_steps.segment_pairs(part, chinese_only, split.stop_words) for part in split.parts
    )
    words = await corpus_steps.choose_words([s.counts for s in segmented], vocabulary, word_vectors)
    lessons = await gather(
        corpus_steps.number_pairs(s.pairs, words.words, filters) for s in segmented
    )
    for lesson in lessons:
        split.reading.absorb(lesson.reading)
    material = [flows.Material(one.ids, one.pairs, one.words) for one in lessons if one.pairs]
    if not material:
        reasons = "; ".join(f"{rows:,} with {why}" for why, rows in split.reading.dropped.items())
        raise DataError(f"No pair is left to train on: {reasons}. Loosen the filters.")

    machine = await lstm_steps.inspect_machine().on(gpu_queue)
    schooling = Schooling(machine, batch, seed, words.vectors)
    network = Network(
        "seq2seq", words.words, split.stop_words, chinese_only, words.size, words.width, hidden
    )
    network, curve = await flows.train_network(network, schooling, material, epochs, gpu_queue, 0.9)

    progress(0.95, "writing sample summaries")
    tests = [lesson.test for lesson in lessons if lesson.held_out]
    samples = tests or [lesson.test for lesson in lessons]
    examined = await lstm_steps.examine(network, samples, bool(tests)).on(gpu_queue)
    result, report = reports.of_summariser(lessons, words, machine, curve, examined)
    model = NewModel(SUMMARISER, network, examined.rouge, examined.contest, promote)
    return Outcome(result, model=model, report=report, reading=[split.reading])


def _check_similar(given: Any) -> None:
    _check_filters(given)
    cuts = given.distance_cut
    if cuts and (len(cuts) != 4 or any(low >= high for low, high in pairwise([0, *cuts]))):
        raise DataError(
            "Give --distance-cut four times, rising from above 0: 8, 10, 12 and 14, say."
        )
    if given.where:
        data = catalogue.with_filter_columns(given.data, given.where)
        layout.check(artifacts(), data, data.expect)
    if given.vectors and (given.encoder != "auto" or given.reuse or given.model_version):
        raise DataError(
            "--vectors takes the encoder's place: drop --encoder, --reuse and --model-version."
        )
    word_filters = (given.min_words, given.max_words, given.max_unknown) != (None, None, None)
    if not given.text and (word_filters or not given.vectors):
        raise DataError("films.similar needs --text, the column of synopses.")
    if given.vectors:
        catalogue.open_vectors(given.vectors)
    elif given.model_version or given.encoder == "seq2seq":
        try:
            find_model(_FAMILIES[given.encoder], given.model_version)
        except DataError as error:
            trainer = "films.summariser" if given.encoder == "seq2seq" else "films.similar"
            raise DataError(f"{error} This encoder comes from {trainer}.") from None


@job("films.similar", check=_check_similar)
async def similar(
    data: Annotated[Table, about("The catalogue, a film to a row")],
    id: Annotated[str, ColumnOf(), about("Column of film ids")],
    text: Annotated[
        str | None, ColumnOf(), about("Column of synopses; optional with --vectors")
    ] = None,
    title: Annotated[str | None, ColumnOf(), about("Column of titles, for the report")] = None,
    genre: Annotated[str | None, ColumnOf(), about("Column of genres, for blend")] = None,
    director: Annotated[str | None, ColumnOf(), about("Column of directors, for blend")] = None,
    cast: Annotated[str | None, ColumnOf(), about("Column of actors, for blend")] = None,
    encoder: Annotated[
        Literal["auto", "seq2seq", "lstm"],
        about("auto and lstm learn from the catalogue; seq2seq uses the summariser"),
    ] = "auto",
    top: Annotated[int, about("Neighbours for each film and metric", ge=1, le=100)] = 3,
    where: Annotated[Sequence[str], about("Select rows: COLUMN=VALUE or COLUMN!=VALUE")] = (),
    reuse: Annotated[
        bool, about("Use the stored encoder, if there is one, and do not train")
    ] = False,
    model_version: ModelVersion = None,
    vectors: Annotated[File | None, about("A .npy matrix with a vector for each row")] = None,
    distance_cut: Annotated[Sequence[float], about("Four cut points for Euclidean grades")] = (),
    epochs: Annotated[
        int | None, about("12 for auto and 5 for lstm by default", ge=1, le=100)
    ] = None,
    chinese_only: ChineseOnly = False,
    min_words: MinWords = None,
    max_words: MaxWords = None,
    max_unknown: MaxUnknown = None,
    gpu_queue: GpuQueue = None,
    seed: Seed = 0,
) -> Outcome:
    """Find each film's most similar films, from the synopses."""
    progress(0, "reading")
    family, stored = _FAMILIES[encoder], None
    if encoder == "seq2seq" or reuse or model_version:
        stored = await steps.stored_model(family, model_version, encoder == "seq2seq")
    roles = {
        "id": id,
        "text": text,
        "title": title,
        "genre": genre,
        "director": director,
        "cast": cast,
    }
    selection = catalogue.Selection(
        {role: column for role, column in roles.items() if column},
        where,
        Filters(chinese_only, min_words, max_words, max_unknown),
    )
    found = await steps.read_catalogue(
        data, selection, top, vectors, stored.payload if stored else {}
    )
    films = sum(part.count for part in found.parts)
    terms = await gather(steps.find_terms(part.films) for part in found.parts)

    progress(0.1, "describing the films")
    described: list[Any] = await gather(
        flows.describe(found.parts, terms, encoder, stored, epochs, seed, gpu_queue),
        steps.weigh_terms(terms),
    )
    description: flows.Description = described[0]
    reason = (
        "a vector that is constant or not finite" if vectors else "no word that the encoder knows"
    )
    prepared = await gather(
        neighbour_steps.prepare(part.films, its_vectors, its_terms, described[1], films, reason)
        for part, its_vectors, its_terms in zip(
            found.parts, description.vectors, terms, strict=True
        )
    )
    found.reading.count_dropped(reason, sum(part.left_out_count for part in prepared))
    usable = [part for part in prepared if part.count]
    if (films := sum(part.count for part in usable)) < 2:
        raise catalogue.too_few(films, found.reading)

    progress(None, "comparing all pairs")
    remedy = "Check how they were made." if vectors else _REMEDIES[encoder]
    samples, top = [part.sample for part in usable], min(top, films - 1)
    scale, screen = await neighbour_steps.measure_vectors(samples, films, distance_cut, remedy)
    lists, tiles = await flows.all_pairs(usable, top, scale, screen, gpu_queue)
    left_out = [found.left_out, *(part.left_out for part in prepared)]
    graded = await neighbour_steps.grade([part.names for part in usable], lists, left_out, scale)

    method = reports.Method(
        "vectors" if vectors else encoder,
        stored.version if stored else None,
        selection.columns,
        description.curve,
    )
    result, report = reports.of_neighbours(films, top, method, scale, tiles, graded, found.reading)
    model = None
    if description.trained:
        metrics = {"films": films, "loss": description.curve[-1][1]}
        model = NewModel(family, description.trained, metrics, promote=True)
    return Outcome(
        result,
        {"film_neighbours": Rows(graded.rows, built_in=True)},
        model,
        report,
        [found.reading],
    )
