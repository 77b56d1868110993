"""TV advertising: the quality of pushes, a million households, and a cycle's sale."""

import os
import sqlite3
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import ads_script
from benchmarks.harness import Mill, Row, best_time, real_file, scratch_mill, speed
from nightmill.tasks.ads import demo
from nightmill.tasks.ads.steps.selling import settled

TARGETS = {"yps_8x6": 0.57, "yps_wide": 0.655, "emotions": 0.68, "yeast": 0.685}


def split(name: str, fold: int = 4) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    rows = pd.read_csv(real_file(f"ads/{name}.csv"))
    labels, is_test = list(rows.filter(regex="^y_")), rows.index % 5 == fold
    return rows[~is_test], rows[is_test].dropna(subset=labels), labels


def micro_f1(push: Any, wanted: pd.DataFrame) -> float:
    push, y = np.ravel(push), wanted.to_numpy().ravel()
    return float(2 * (push @ y) / (push.sum() + y.sum()))


def quality(name: str) -> Iterator[Row]:
    ours, theirs = [], []
    with scratch_mill() as mill, warnings.catch_warnings(action="ignore"):
        client = mill.client(inline=True)
        for fold in range(5):
            train, test, labels = split(name, fold)
            client.submit("ads.train", data=train, label=labels, promote=True).wait()
            job = client.submit("ads.match", data=test.drop(columns=labels)).wait()
            ours.append(micro_f1(job.table("ad_matches")["push"], test[labels]))
            predict, threshold = ads_script.learner(train, labels, with_network=False)
            theirs.append(micro_f1(predict(test) >= threshold, test[labels]))
    peer, target = "tuned logistic regression", TARGETS[name]
    shown = f"{ours[4]:.3f}", f"{peer} {theirs[4]:.3f}"
    yield Row(f"{name}, micro-F1 on the test rows", *shown, f"{target}", ours[4] >= target)
    yield Row(f"{name}, five-fold mean", f"{np.mean(ours):.3f}", f"{peer} {np.mean(theirs):.3f}")


def script(database: Path, table: str, *arguments: Any) -> tuple[float, pd.DataFrame]:
    started = time.perf_counter()
    command = [sys.executable, ads_script.__file__, *map(str, arguments)]
    quiet = os.environ | {"PYTHONWARNINGS": "ignore"}
    subprocess.run(command, check=True, env=quiet, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    with closing(sqlite3.connect(database)) as connection:
        return seconds, pd.read_sql(f"SELECT * FROM {table} LIMIT 60000", connection)


def commands(mill: Mill, table: str, *runs: list[Any]) -> tuple[float, pd.DataFrame]:
    started = time.perf_counter()
    jobs = [mill.json("run", *run) for run in runs]
    return time.perf_counter() - started, mill.client().job(jobs[-1]["id"]).table(table, 0, 60_000)


def train_and_match(name: str, train: pd.DataFrame, test: pd.DataFrame, labels: list[str]) -> Row:
    with scratch_mill() as mill:
        survey, homes, database = (mill.folder / file for file in ("a.csv", "b.csv", "peer.db"))
        train.to_csv(survey, index=False)
        test.drop(columns=labels).to_csv(homes, index=False)
        runs = ["ads.train", "--data", survey, "--label", *labels], ["ads.match", "--data", homes]
        ours, rows = commands(mill, "ad_matches", *runs)
        peer, theirs = script(database, "matches", "match", survey, homes, database, *labels)
    wanted = test[labels][: len(rows) // len(labels)]
    f1, their_f1 = (micro_f1(table["push"], wanted) for table in (rows, theirs))
    measure = f"{name}, train and match, file to database (micro-F1 {f1:.3f})"
    return speed(measure, ours, f"scikit-learn script (micro-F1 {their_f1:.3f})", peer, 2)


@contextmanager
def silenced() -> Iterator[None]:
    """HiGHS prints from C, past sys.stdout."""
    kept = os.dup(1)
    with open(os.devnull, "w") as nowhere, warnings.catch_warnings(action="ignore"):
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(kept, 1)
            os.close(kept)


def settling() -> Row:
    card = demo.rate_card(400)
    bids, card = demo.bids(card, 25), card.set_index("slot")
    bids["amount"] += np.random.default_rng(0).integers(0, 1000, len(bids)) / 100
    own = card[["price_5s", "capacity_s"]].set_axis(["reserve", "capacity"], axis=1)
    book = bids.join(own, on="slot").assign(weight=1.0, budget=np.nan)
    theirs = book.assign(floor=book["reserve"] * book["seconds"] / 5), card["capacity_s"]
    with silenced():
        revenue = sum(award[-1] for award in ads_script.settle(*theirs))
        peer = best_time(lambda: ads_script.settle(*theirs))
    assert np.isclose(settled(book)["price"].sum(), revenue, rtol=1e-6)
    measure = "400 generated slots, 10,000 bids, CPU time of settling"
    return speed(measure, best_time(lambda: settled(book)), "HiGHS (the same revenue)", peer, 10)


def price_and_sell(name: str, card: pd.DataFrame, bids_a_slot: int) -> Row:
    rng = np.random.default_rng(0)
    others = {"purchase_desire": rng.random(len(card)), "bidders": rng.integers(2, 20, len(card))}
    bids = demo.bids(card, bids_a_slot)
    bids["amount"] += rng.integers(0, 1000, len(bids)) / 100  # so that there is one right answer
    with scratch_mill() as mill:
        files = [mill.folder / file for file in ("slots.csv", "card.csv", "bids.csv", "peer.db")]
        for table, file in zip(
            (demo.factors(card).assign(**others), card, bids), files, strict=False
        ):
            table.to_csv(file, index=False)
        price = ["ads.price", "--slots", files[0], "--rate-card", files[1]]
        sell = ["ads.auction", "--bids", files[2], "--rate-card", files[1]]
        ours, rows = commands(mill, "slot_awards", price, sell)
        peer, theirs = script(files[3], "awards", "sell", *files)
    assert np.isclose(rows["price"].sum(), theirs["price"].sum(), rtol=1e-6)
    measure = f"{name}, {len(bids):,} bids, price and auction, file to database"
    return speed(measure, ours, "scipy script (the same revenue)", peer, 2)


def ebay() -> Row:
    """The later half of each item's auctions, with a reserve at the earlier half's median price."""
    rows = pd.read_csv(real_file("ads/ebay_bids.csv")).rename(columns={"auctionid": "slot"})
    auctions = rows.groupby("slot", as_index=False).first()
    is_past = auctions.groupby("item")["slot"].rank(pct=True) <= 0.5
    medians = auctions[is_past].groupby("item")["price"].median()
    card = auctions[~is_past].assign(capacity_s=5, median=lambda later: later["item"].map(medians))
    bids = rows[rows["slot"].isin(card["slot"])].groupby(["slot", "bidder"], as_index=False)
    bids = bids["bid"].max().set_axis(["slot", "advertiser", "amount"], axis=1).assign(seconds=5)
    with scratch_mill() as mill:
        given = {"bids": bids, "rate_card": card, "reserve_column": "median"}
        result = mill.client(inline=True).submit("ads.auction", **given).wait().result
    (loss,) = (-one["change"] for one in result["replays"] if one["reserve"] == "100% of median")
    measure = "eBay, revenue lost to a reserve at each item's median past price"
    return Row(measure, f"{loss:.1%}", "", "about 36%", abs(loss - 0.36) < 0.03)


def measure() -> Iterator[Row]:
    survey, homes = demo.survey(2000), demo.survey(1_000_000, seed=1)
    tables = (table.drop(columns="户号") for table in (survey, homes))
    yield train_and_match("A million generated households", *tables, demo.CATEGORIES)
    yield settling()
    yield price_and_sell("400 generated slots", demo.rate_card(400), 25)
    yield price_and_sell("The real rate card", pd.read_csv(real_file("ads/rate_card.csv")), 25)
    yield train_and_match("yeast", *split("yeast"))
    yield ebay()
    for name in TARGETS:
        yield from quality(name)
