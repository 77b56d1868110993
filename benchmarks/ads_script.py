"""What a competent user would write with pandas, scikit-learn and scipy: files to SQLite.

`match SURVEY HOUSEHOLDS DATABASE LABEL…`, or `sell SLOTS CARD BIDS DATABASE`.
"""

import sqlite3
import sys
from typing import Any

import numpy as np
import pandas as pd


def learner(
    survey: pd.DataFrame, labels: list[str], with_network: bool = True
) -> tuple[Any, float]:
    """The best model and threshold by five-fold micro-F1, as a function of new households."""
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import KFold, cross_val_predict
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    survey = survey.dropna(subset=labels)
    encoder = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_exclude="number"),
        ),
    )
    x, y = encoder.fit_transform(survey.drop(columns=labels)), survey[labels].to_numpy(int)
    models = [OneVsRestClassifier(LogisticRegression(C=c)) for c in (0.003, 0.01, 0.1, 1)]
    if with_network:
        models += [MLPClassifier((64,), alpha=alpha, random_state=0) for alpha in (1, 4)]
    best = (0.0, 0.5, models[0])
    for model in models:
        folds = KFold(5, shuffle=True, random_state=0)
        scores = cross_val_predict(model, x, y, cv=folds, method="predict_proba", n_jobs=2)
        for threshold in np.arange(0.1, 0.7, 0.02):
            push = scores >= threshold
            if (f1 := 2 * (push * y).sum() / (push.sum() + y.sum())) > best[0]:
                best = (f1, threshold, model)
    _, threshold, model = best
    model.fit(x, y)
    return lambda households: model.predict_proba(encoder.transform(households)), threshold


def match(survey: str, households: str, database: str, *labels: str) -> None:
    predict, threshold = learner(pd.read_csv(survey), list(labels))
    with sqlite3.connect(database) as connection:
        for chunk in pd.read_csv(households, chunksize=100_000):
            scores = predict(chunk).ravel()
            rows = {
                "record_id": chunk.index.repeat(len(labels)) + 1,
                "category": np.tile(labels, len(chunk)),
                "score": scores,
                "push": scores >= threshold,
            }
            pd.DataFrame(rows).to_sql("matches", connection, if_exists="append", index=False)


def sell(slots_file: str, card_file: str, bids_file: str, database: str) -> None:
    from scipy.optimize import Bounds, LinearConstraint, milp

    def best(bids: pd.DataFrame, capacity: float) -> pd.DataFrame:
        if bids["seconds"].sum() <= capacity:
            return bids
        fits = LinearConstraint(bids["seconds"].to_numpy(), ub=capacity)
        how = {"integrality": 1, "bounds": Bounds(0, 1), "options": {"mip_rel_gap": 0}}
        return bids[milp(-bids["amount"].to_numpy(), constraints=fits, **how).x > 0.5]

    slots, card = (pd.read_csv(file, index_col="slot") for file in (slots_file, card_file))
    points = 4 * (slots - slots.min()) / (slots.max() - slots.min())
    grades = {f"b{5 - peak}": (1 - (points - peak).abs()).clip(0).mean(axis=1) for peak in range(5)}
    prices = pd.DataFrame(grades).loc[points.mean(axis=1).sort_values().index]
    prices["reserve"] = np.sort(card["price_5s"])
    awards = []
    for slot, bids in pd.read_csv(bids_file).groupby("slot"):
        bids = bids.assign(floor=prices["reserve"][slot] * bids["seconds"] / 5)
        bids, capacity = bids[bids["amount"] >= bids["floor"]], card["capacity_s"][slot]
        won = best(bids, capacity)
        for bid in won.itertuples():
            without = best(bids.drop(bid.Index), capacity)["amount"].sum()
            price = max(without - won["amount"].sum() + bid.amount, bid.floor)
            awards.append((slot, bid.advertiser, bid.seconds, price))
    with sqlite3.connect(database) as connection:
        prices.to_sql("prices", connection)
        table = pd.DataFrame(awards, columns=["slot", "advertiser", "seconds", "price"])
        table.to_sql("awards", connection)


if __name__ == "__main__":
    (match if sys.argv[1] == "match" else sell)(*sys.argv[2:])
