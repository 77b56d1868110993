"""Similar films: the quality of the lists, the all-pairs search, memory and the whole command."""

import ast
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.harness import (
    Mill,
    Row,
    best_time,
    free_port,
    is_listening,
    real_file,
    scratch_mill,
    speed,
    until,
)
from nightmill.tasks.films.inputs.text import names
from nightmill.tasks.films.maths import grades, neighbours, neighbours_torch

COLUMNS = ("--id", "id", "--text", "synopsis")


def douban() -> pd.DataFrame:
    films = pd.read_csv(real_file("films/douban_9216.csv"), dtype=str).fillna("")
    sets = films[["genre", "director"]].map(lambda cell: set(cell.split("|")) - {""})
    return films.assign(genres=sets.genre, kin=sets.director)


def tmdb() -> pd.DataFrame:
    films = pd.read_csv(real_file("films/tmdb.csv"), dtype=str).fillna("")
    films = films[(films.overview.str.len() >= 40) & (films.genres != "[]")]
    films = films.drop_duplicates("overview").reset_index(drop=True)
    return films.assign(
        synopsis=films.overview,
        genres=[{genre["id"] for genre in ast.literal_eval(cell)} for cell in films.genres],
        kin=[{ast.literal_eval(c)["id"]} if c else set() for c in films.belongs_to_collection],
    )


def netflix() -> pd.DataFrame:
    films = pd.read_csv(real_file("films/netflix.csv"), dtype=str).fillna("")
    sets = films[["listed_in", "director"]].map(lambda cell: set(names(cell)))
    return films.assign(
        id=films.iloc[:, 0], synopsis=films.description, genres=sets.listed_in, kin=sets.director
    )


def unsuitable(films: pd.DataFrame, rows: pd.DataFrame) -> int:
    """Children's titles with an adult one in their top 3."""
    rows = rows[(rows.metric == "blend") & (rows["rank"] <= 3)]
    children = films.id[films.rating.isin(["TV-Y", "TV-Y7", "TV-Y7-FV", "G"])]
    adult = films.id[films.rating.isin(["R", "TV-MA", "NC-17"])]
    return rows[rows.film_id.isin(children) & rows.neighbour_id.isin(adult)].film_id.nunique()


def quality(films: pd.DataFrame, rows: pd.DataFrame, metric: str = "blend") -> tuple[float, float]:
    """J@3 and hit@10. A film without a list scores nothing."""
    lists = (
        rows[rows.metric == metric].sort_values("rank").groupby("film_id").neighbour_id.agg(list)
    )
    genres, kin = (dict(zip(films.id, films[name], strict=True)) for name in ("genres", "kin"))
    sizes = films.kin.map(list).explode().value_counts()
    overlaps, hits = [], []
    for film in films.id:
        near = lists.get(film, [])
        mine = genres[film]
        overlaps.append(sum(len(mine & genres[n]) / len(mine | genres[n]) for n in near[:3]) / 3)
        if any(sizes[one] > 1 for one in kin[film]):
            hits.append(any(kin[film] & kin[other] for other in near[:10]))
    return float(np.mean(overlaps)), float(np.mean(hits))


def reaches(scores: tuple[float, float], target: tuple[float, float]) -> bool:
    return all(round(score, 3) >= least for score, least in zip(scores, target, strict=True))


def shown(scores: tuple[float, float]) -> str:
    return "{:.3f}, {:.3f}".format(*scores)


def words_of(films: pd.DataFrame, **settings):
    tf_idf = TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **settings)
    return tf_idf.fit_transform(films.synopsis)


def cosine_rows(films: pd.DataFrame, terms) -> pd.DataFrame:
    best = []
    for start in range(0, len(films), 1024):
        scores = (terms[start : start + 1024] @ terms.T).toarray()
        np.fill_diagonal(scores[:, start:], -1)
        top = np.argpartition(-scores, 10)[:, :10]
        best.append(np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1))
    ids, ranks = films.id.to_numpy(), np.tile(np.arange(1, 11), len(films))
    near = ids[np.vstack(best).ravel()]
    return pd.DataFrame(
        {"film_id": ids.repeat(10), "metric": "blend", "rank": ranks, "neighbour_id": near}
    )


def neighbours_of(mill: Mill, data: Path, *options: str) -> tuple[pd.DataFrame, float]:
    """The top 10 through the installed command, and its wall time."""
    started = time.perf_counter()
    job = mill.json("run", "films.similar", "--data", data, *COLUMNS, "--top", 10, *options)
    seconds = time.perf_counter() - started
    return mill.client().job(job["id"]).table("film_neighbours"), seconds


def quality_row(name: str, films: pd.DataFrame, rows: pd.DataFrame, target, **settings) -> Row:
    ours, peer = (
        quality(films, rows),
        quality(films, cosine_rows(films, words_of(films, **settings))),
    )
    met = reaches(ours, target)
    measure = f"Similar films, {name}: J@3, hit@10"
    return Row(measure, shown(ours), f"TF-IDF {shown(peer)}", shown(target), met)


def short_synopses(mill: Mill) -> Iterator[Row]:
    films = netflix()
    films[["id", "synopsis", "listed_in", "cast"]].to_csv(mill.folder / "netflix.csv", index=False)
    ours = neighbours_of(
        mill, mill.folder / "netflix.csv", "--genre", "listed_in", "--cast", "cast"
    )[0]
    tags = TfidfVectorizer(analyzer=names, dtype=np.float32)
    fields = [words_of(films, stop_words="english"), 0.3**0.5 * tags.fit_transform(films.listed_in)]
    theirs = cosine_rows(films, sparse.hstack([*fields, tags.fit_transform(films.cast)], "csr"))
    peer = "sum of TF-IDF cosines, genres at 0.3:"
    hits, counts = (
        [score(films, rows) for rows in (ours, theirs)] for score in (quality, unsuitable)
    )
    measure = "Netflix with genres and cast: hit@10"
    yield Row(measure, f"{hits[0][1]:.3f}", f"{peer} {hits[1][1]:.3f}", "0.44", hits[0][1] >= 0.44)
    measure = "Netflix: of 596 children's titles, those with an adult one in the top 3"
    yield Row(measure, str(counts[0]), f"{peer} {counts[1]}", "20", counts[0] <= 20)


def served(mill: Mill, films: pd.DataFrame) -> Row:
    """Synopses that the catalogue does not hold, each in a request of its own."""
    mill.settings["token"], port, times = "token", free_port(), []
    server = mill.start("web", "--port", port)
    until(lambda: is_listening(port))
    url = f"http://127.0.0.1:{port}/api/models/films-bag/default/predict"
    with httpx.Client(
        headers={"Authorization": "Bearer token"}, timeout=60, trust_env=False
    ) as api:
        for text in films.synopsis[:101]:
            started = time.perf_counter()
            api.post(url, json={"records": [{"synopsis": text[5:]}]}).raise_for_status()
            times.append(1000 * (time.perf_counter() - started))
    mill.kill(server)
    median, slow = np.percentile(times[1:], [50, 95])
    measure = "A new film's top 10 among 9,216, served over HTTP: median, 95th percentile"
    return Row(measure, f"{median:.0f} ms, {slow:.0f} ms", "", "under 50 ms", slow < 50)


def with_pretrained(mill: Mill, english: pd.DataFrame, chinese: pd.DataFrame) -> Iterator[Row]:
    for name, films, model, target in [
        ("TMDB", english, "all-MiniLM-L6-v2", (0.35, 0.81)),
        ("Douban", chinese, "paraphrase-multilingual-MiniLM-L12-v2", (0.312, 0.162)),
    ]:
        films[["id", "synopsis"]].to_csv(path := mill.folder / "texts.csv", index=False)
        rows, seconds = neighbours_of(mill, path, "--pretrained", f"sentence-transformers/{model}")
        ours = quality(films, rows)
        met = reaches(ours, target)
        measure = f"{name} with --pretrained {model}: J@3, hit@10"
        yield Row(measure, f"{shown(ours)} ({seconds:.0f} s)", "", shown(target), met)


def all_pairs() -> Iterator[Row]:
    import faiss

    faiss.omp_set_num_threads(1)
    vectors = np.random.default_rng(0).standard_normal((9216, 512), np.float32)
    block = neighbours.Block(vectors, sparse.csr_array((len(vectors), 1)), np.ones(9216, bool))
    found = {}

    def ours(int8: bool) -> None:
        tile = neighbours_torch.int8_tile if int8 else neighbours.tile
        found["ours"] = tile(block, block, 3, grades.scale_for(32))[0].films[:2]

    def theirs() -> None:
        centred = vectors - vectors.mean(axis=1, keepdims=True)
        faiss.normalize_L2(centred)
        found["faiss"] = []
        for index, rows in (faiss.IndexFlatIP(512), centred), (faiss.IndexFlatL2(512), vectors):
            index.add(rows)
            found["faiss"].append(index.search(rows, 4)[1][:, 1:])

    peer = best_time(theirs, 2)
    for screen, target in ("float32 screen", 2.5), ("int8 screen, which large jobs use", 5):
        seconds = best_time(partial(ours, screen.startswith("int8")))
        assert (found["ours"] == found["faiss"]).mean() > 0.999  # faiss ranks in float32
        measure = f"Top 3 by both metrics with histograms, 9,216 x 512, one core, {screen}"
        yield speed(measure, seconds, "faiss IndexFlat", peer, target)


def memory(mill: Mill, films: pd.DataFrame) -> Row:
    """On generated synopses, each the first half of one real one and the second of another."""
    texts, rng = films.synopsis.tolist(), np.random.default_rng(0)
    halves = [(texts[a], texts[b]) for a, b in rng.integers(0, len(texts), (92_160, 2))]
    mixed = [a[: len(a) // 2] + b[len(b) // 2 :] for a, b in halves]
    pd.DataFrame({"id": range(len(mixed)), "synopsis": mixed}).to_csv(
        mill.folder / "many.csv", index=False
    )
    started, peak = time.perf_counter(), 0
    command = mill.start("run", "films.similar", "--data", "many.csv", *COLUMNS)
    while command.poll() is None:
        with suppress(psutil.Error):
            workers = psutil.Process(command.pid).children(recursive=True)
            peak = max([peak, *(worker.memory_info().rss for worker in workers)])
        time.sleep(0.02)
    assert command.returncode == 0, command.log.read_text()
    ours = f"{peak / 1e9:.2f} GB ({time.perf_counter() - started:.0f} s in all)"
    return Row("92,160 films: the largest worker's memory", ours, "", "under 1 GB", peak < 1e9)


def measure() -> Iterator[Row]:
    yield from all_pairs()
    chinese, english = douban(), tmdb()
    path = real_file("films/douban_9216.csv")
    with scratch_mill(concurrency=2) as mill:
        english[["id", "synopsis"]].to_csv(mill.folder / "tmdb.csv", index=False)
        rows = neighbours_of(mill, mill.folder / "tmdb.csv")[0]  # which also fills numba's cache
        yield quality_row("TMDB", english, rows, (0.324, 0.778), stop_words="english")
        rows, ours = neighbours_of(mill, path)
        settings = {"analyzer": "char", "ngram_range": (1, 2), "min_df": 2, "max_df": 0.5}
        yield quality_row("Douban", chinese, rows, (0.303, 0.164), **settings)
        yield served(mill, chinese)

        script, database = Path(__file__).with_name("films_script.py"), mill.folder / "script.db"
        threads = {name: "2" for name in os.environ if name.endswith("_NUM_THREADS")}
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, script, path, database], env=os.environ | threads, check=True
        )
        theirs = time.perf_counter() - started
        rows = pd.read_sql("SELECT * FROM film_neighbours", sqlite3.connect(database))
        peer = f"scikit-learn and torch script ({shown(quality(chinese, rows))})"
        yield speed(
            "films.similar, 9,216 films to their top 10 in the database", ours, peer, theirs, 2
        )
        yield from short_synopses(mill)
        yield memory(mill, chinese)
        if find_spec("sentence_transformers"):
            yield from with_pretrained(mill, english, chinese)
