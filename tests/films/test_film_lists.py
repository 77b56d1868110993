"""The blend, its reasons and grades, and new films against a stored catalogue."""

import random

import numpy as np
import pandas as pd
import pytest

from nightmill import DataError, JobFailed
from nightmill.tasks.films.steps import encoding, pretrained
from nightmill.web.serving import ModelServer

WORDS = {
    "Kids": "bunny puppy kitten giggle garden picnic rainbow share learn sing friends playful",
    "Horror": "knife grave corpse killer cellar demon ghost murder scream curse blood haunted",
    "War": "invasion enemy medal general battle soldier army trench tank siege front platoon",
}
COLUMNS = {"id": "id", "text": "text", "title": "title", "genre": "genre"}
LISTED = [
    "film_id",
    "metric",
    "rank",
    "neighbour_id",
    "grade",
    "title",
    "neighbour_title",
    "reason",
]


@pytest.fixture
def films():
    rng, genres = random.Random(0), [*WORDS] * 50
    texts = [" ".join(rng.sample(WORDS[genre].split(), 6)) for genre in genres]
    return pd.DataFrame({"genre": genres, "text": texts}).assign(
        id=[f"f{n}" for n in range(150)], title=[f"Film {n}" for n in range(150)]
    )


def run(client, films, **options):
    return client.submit("films.similar", data=films, **COLUMNS | options).wait()


def blend(job, table="film_neighbours"):
    return job.table(table).query("metric == 'blend'")


def served(client, records, **options):
    answer = ModelServer(client.store).predict("films-bag", "default", records, None, None, options)
    return [one["neighbours"] for one in answer["predictions"]]


@pytest.mark.parametrize("genre", ["genre", None])
def test_one_shared_name_does_not_decide_a_match(client, films, genre):
    films.loc[[0, 1], "text"] += " with Sally"
    rows, genres = blend(run(client, films, genre=genre)), films.set_index("id").genre
    assert (rows.film_id.map(genres) == rows.neighbour_id.map(genres)).all()


def test_genres_weigh_more_where_actors_keep_to_them(client, films):
    rng, films = random.Random(1), pd.concat([films] * 3, ignore_index=True)
    films["text"] = films.text.sample(frac=1, random_state=0).to_numpy()
    weights = []
    for troupes in films.genre, ["All"] * len(films):
        films["cast"] = [f"{one} {rng.randrange(40)}|{one} {rng.randrange(40)}" for one in troupes]
        weights.append(run(client, films, id=None, cast="cast", epochs=1).result["weights"])
    assert weights[0]["genre"] > 2 * weights[1]["genre"]


def test_a_grade_does_not_depend_on_the_other_lists(client, films):
    short, long = (blend(run(client, films, top=top, reuse=True)) for top in (1, 100))
    assert set(short.grade) == set(long.query("rank == 1").grade) == {"strong"}
    assert set(long.query("rank == 100").grade) == {"weak"}


def test_rows_carry_titles_and_say_what_is_shared_as_it_was_typed(client, films):
    films = films.assign(director="", lead="", others="")
    people = ["text", "director", "lead", "others"]
    films.loc[0, people] = ["A bunny meets Sally", "Agnès Varda", "Jo Lee", "['Al Roy', 'Bo']"]
    films.loc[3, people] = ["SALLY is a bunny", "agnès varda", "al roy", "Cy, jo lee"]
    job = run(client, films, id=None, director="director", cast=["lead", "others"])
    assert blend(job).iloc[0][LISTED].tolist() == [
        *("1", "blend", 1, "4", "strong", "Film 0", "Film 3"),
        "director: Agnès Varda; actors: Jo Lee, Al Roy; genres: Kids; words: sally, bunny",
    ]


def test_only_restricts_the_neighbours_and_not_the_films(client, films, monkeypatch):
    monkeypatch.setattr(encoding, "FILMS_PER_SHARD", 60)
    films["licensed"] = ["yes"] * 3 + ["no"] * 147
    rows = blend(run(client, films, only="licensed=yes"))
    assert rows.groupby("film_id", sort=False).size().tolist() == [2] * 3 + [3] * 147
    assert set(rows.neighbour_id) == {"f0", "f1", "f2"}
    (listed,) = served(client, [{"text": "a tank battle", "genre": "War"}], top=4)
    assert (listed[0]["neighbour_id"], listed[3]["neighbour_id"]) == ("f2", None)
    with pytest.raises(JobFailed, match="--only selects none"):
        run(client, films, only="licensed=perhaps")


@pytest.mark.parametrize("encoder", ["auto", "lstm"])
def test_matching_a_known_film_gives_the_list_that_it_has(client, films, encoder, monkeypatch):
    monkeypatch.setattr(encoding, "FILMS_PER_SHARD", 60)
    films["cast"] = [f"Actor {n % 40}" for n in range(150)]
    whole = run(client, films, cast="cast", encoder=encoder, epochs=1).table("film_neighbours")
    rows = client.submit("films.match", data=films[:70]).wait().table("film_matches")
    assert rows.columns.tolist() == whole.columns.tolist()
    np.testing.assert_allclose(
        rows.score, whole.score[:630], atol=1e-2 * (encoder == "lstm") + 1e-5
    )
    if encoder == "auto":
        assert rows[LISTED].equals(whole[LISTED][:630])


def test_new_films_are_matched_and_served_from_the_last_catalogue(client, films):
    texts = ["a soldier and his platoon hold the trench", "", "zzz"]
    new = pd.DataFrame({"id": ["a", "b", "c"], "title": "New", "genre": "War", "text": texts})
    with pytest.raises(DataError, match=r"No films\.similar"):
        client.submit("films.match", data=new)
    run(client, films)
    job = client.submit("films.match", data=new).wait()
    rows, reasons = blend(job, "film_matches"), ["no usable text", "no word that the encoder knows"]
    assert set(rows.neighbour_id.map(films.set_index("id").genre)) == {"War"}
    assert [film["reason"] for film in job.result["left_out"]] == reasons
    good, *others = served(client, new.to_dict("records"))
    assert good == rows[[*good[0]]].to_dict("records")
    assert [one[0]["reason"] for one in others] == reasons
    assert served(client, [{"text": None, "genre": "War"}])[0][0]["score"] is None
    with pytest.raises(DataError, match="no column 'genre'"):
        client.submit("films.match", data=new.drop(columns="genre"))
    with pytest.raises(JobFailed, match="No film can be matched"):
        client.submit("films.match", data=new[1:]).wait()
    run(client, films[films.genre != "War"], reuse=True)
    assert not any("War" in one["reason"] for one in served(client, new[:1].to_dict("records"))[0])
    run(client, films, seed=1)
    client.models.rollback("films-bag")
    with pytest.raises(DataError, match="did not use version 1 of films-bag"):
        served(client, new[:1].to_dict("records"))


def test_a_pretrained_model_encodes_only_new_texts(client, films, tmp_path, monkeypatch):
    models = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    from sentence_transformers import SentenceTransformer
    from tokenizers import Tokenizer, pre_tokenizers
    from tokenizers.models import WordLevel

    def save_model(seed):
        words = ["?", *" ".join(WORDS.values()).split(), "infantry"]
        tokenizer = Tokenizer(WordLevel({word: at for at, word in enumerate(words)}, "?"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        table = np.random.default_rng(seed).normal(size=(len(words), 128)).astype(np.float32)
        table[-1] = table[words.index("soldier")]
        model = SentenceTransformer(modules=[models.StaticEmbedding(tokenizer, table)])
        model.save(str(tmp_path / "model"), create_model_card=False)

    def chunks_of(films):
        job = run(client, films, pretrained=str(tmp_path / "model"), reuse=True)
        return sum(chunk["step"].endswith("encode_texts") for chunk in job.chunks()), blend(job)

    monkeypatch.setattr(pretrained, "TEXTS_PER_CHUNK", 50)
    save_model(0)
    assert chunks_of(films[:110])[0] == 3
    count, rows = chunks_of(films)
    assert count == 1
    (listed,) = served(client, [{"text": "infantry", "genre": None}])
    assert "soldier" in films.set_index("id").text[listed[0]["neighbour_id"]]
    assert (scores := chunks_of(films))[0] == 0
    assert scores[1].score.tolist() == rows.score.tolist()
    save_model(1)
    with pytest.raises(JobFailed, match="not the one that described"):
        client.submit("films.match", data=films[:1]).wait()
    assert chunks_of(films)[0] == 3
