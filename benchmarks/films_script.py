"""What a competent user would write for similar films: `python films_script.py CSV DATABASE`.

It is the same recipe, a contrastive bag plus TF-IDF, on scikit-learn, torch and pandas.
"""

import sqlite3
import sys

import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from torch.nn import functional


def contrastive_vectors(texts: list[str], epochs: int = 10) -> torch.Tensor:
    tf_idf = TfidfVectorizer(analyzer="char", ngram_range=(1, 2), min_df=5, sublinear_tf=True)
    documents = tf_idf.fit_transform(texts).astype(np.float32)
    start = TruncatedSVD(256, n_iter=2, random_state=0).fit(documents).components_.T
    table = torch.nn.Parameter(torch.tensor(np.ascontiguousarray(start)))
    first = tf_idf.transform(text[: len(text) // 2] for text in texts)
    second = tf_idf.transform(text[len(text) // 2 :] for text in texts)

    def embed(rows, dropout: float) -> torch.Tensor:
        weights = functional.dropout(torch.tensor(rows.data, dtype=torch.float32), dropout)
        ids, starts = torch.tensor(rows.indices), torch.tensor(rows.indptr[:-1])
        bags = functional.embedding_bag(ids, table, starts, mode="sum", per_sample_weights=weights)
        return functional.normalize(bags)

    torch.manual_seed(0)
    optimiser = torch.optim.Adam([table], 2e-3, fused=True)
    for _ in range(epochs):
        for rows in torch.randperm(len(texts)).split(512):
            logits = embed(first[rows.numpy()], 0.3) @ embed(second[rows.numpy()], 0.3).T / 0.3
            loss = functional.cross_entropy(logits, torch.arange(len(rows)))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return embed(documents, 0).detach()


def main(path: str, database: str) -> None:
    films = pd.read_csv(path, dtype=str)
    vectors = contrastive_vectors(films.synopsis.tolist())
    centred = functional.normalize(vectors - vectors.mean(1, keepdim=True))
    lexical = TfidfVectorizer(analyzer="char", ngram_range=(1, 2), max_df=0.05, sublinear_tf=True)
    terms = lexical.fit_transform(films.synopsis).astype(np.float32)
    by_term, ids, tables = terms.T.tocsr(), films.id.to_numpy(), []
    for rows in torch.arange(len(films)).split(1024):
        pearson = centred[rows] @ centred.T
        blend = pearson + 6 * torch.from_numpy((terms[rows.numpy()] @ by_term).toarray())
        scores = {
            "pearson": pearson,
            "euclidean": -torch.cdist(vectors[rows], vectors),
            "blend": blend,
        }
        for metric, score in scores.items():
            score[torch.arange(len(rows)), rows] = -torch.inf
            best, others = score.topk(10)
            columns = {
                "film_id": ids[rows].repeat(10),
                "metric": metric,
                "rank": np.tile(np.arange(1, 11), len(rows)),
                "neighbour_id": ids[others.ravel()],
                "score": best.abs().ravel(),
            }
            tables.append(pd.DataFrame(columns))
    table = pd.concat(tables, ignore_index=True)
    table["grade"] = table.groupby("metric").score.transform(pd.qcut, 5, labels=False)
    with sqlite3.connect(database) as connection:
        table.to_sql("film_neighbours", connection, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
