"""Film lists with a pretrained encoder, which it downloads."""

from collections.abc import Iterator

from benchmarks.films_similar import douban, neighbours_of, quality, reaches, shown, tmdb
from benchmarks.harness import (
    Row,
    scratch_mill,
)


def measure() -> Iterator[Row]:
    for name, films, model, target in [
        ("TMDB", tmdb(), "all-MiniLM-L6-v2", (0.35, 0.81)),
        ("Douban", douban(), "paraphrase-multilingual-MiniLM-L12-v2", (0.312, 0.162)),
    ]:
        with scratch_mill() as mill:
            films[["id", "synopsis"]].to_csv(path := mill.folder / "texts.csv", index=False)
            rows = neighbours_of(mill, path, pretrained=f"sentence-transformers/{model}")
        ours = quality(films, rows)
        measure = f"{name} with --pretrained {model}: J@3, hit@10"
        yield Row(measure, shown(ours), "", shown(target), reaches(ours, target))
