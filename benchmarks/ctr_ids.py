"""Real logs of ids: `auto` against a default CatBoost, and DeepFM against FuxiCTR's.

Times are the CPU seconds of whole commands and of a new worker, start-up included.
"""

from functools import partial

import numpy as np
import pandas as pd
import torch

from benchmarks import ctr_models
from benchmarks.ctr import plan_for, real, scores, shown
from benchmarks.harness import (
    Row,
    cpu_of_commands,
    in_turn,
    scratch_mill,
    script,
    speed,
    timed,
    with_cpu_time,
)

MOST_EPOCHS, PATIENCE = 40, 3  # as ours


def against_catboost(name):
    with scratch_mill() as mill:
        files, jobs = real(name, mill.folder), []

        def ours():
            job, seconds = with_cpu_time(mill, plan_for(*files))
            jobs.append(job)
            return seconds

        options = ["chances.npy", *["--ids"] * (name == "amazon_access.csv")]
        peer = partial(script, mill, "ctr_catboost.py", *files, *options, threads=1)
        mine, theirs = in_turn(ours, timed(peer, cpu_of_commands))
        chances = jobs[-1].table("ctr_predictions").probability, np.load(mill.folder / options[0])
        score, its = (shown(*scores(*files[1:], one)) for one in chances)
    return speed(f"{name}, CPU time ({score})", mine, f"CatBoost ({its})", theirs, 2)


def by_fuxictr(train, test, label):
    """Like ours: four settings, the best epoch on a held-out fifth, and a fit on all rows."""
    known, asked = pd.read_csv(train), pd.read_csv(test)
    names, rng = known.columns.drop(label), np.random.default_rng(0)
    is_held = rng.permutation(len(known)) % 5 == 0

    def epochs(learnt, scored, min_count, l2):
        values = [learnt[name].value_counts().loc[lambda n: n >= min_count].index for name in names]

        def encoded(rows):
            codes = [some.get_indexer(rows[some.name]) + 1 for some in values]
            return np.column_stack(codes), rows[label].to_numpy(copy=True)

        torch.manual_seed(0)
        sizes = [len(some) + 1 for some in values]
        model = ctr_models.fuxictr_deepfm(sizes, str(train.parent), 128, 2, l2)
        for _ in range(MOST_EPOCHS):
            ctr_models.fuxictr_epoch(model, encoded(learnt.sample(frac=1, random_state=rng)))
            yield ctr_models.fuxictr_quality(model, encoded(scored))

    tried = []
    for settings in [(1, 0), (1, 1e-3), (2, 0), (2, 1e-3)]:
        areas = []
        for quality in epochs(known[~is_held], known[is_held], *settings):
            areas.append(quality.auc)
            if len(areas) - 1 - np.argmax(areas) >= PATIENCE:
                break
        tried.append((max(areas), int(np.argmax(areas)), settings))
    _, best_epoch, settings = max(tried)
    return next(q.auc for at, q in enumerate(epochs(known, asked, *settings)) if at == best_epoch)


def against_fuxictr(mill):
    train, test, label = real("amazon_access.csv", mill.folder)
    client = mill.client(inline=True)
    client.submit("ctr.train", data=train, label=label, model="deepfm", name="deep").wait()
    table = client.submit("ctr.predict", data=test, name="deep").wait().table("ctr_predictions")
    auc, peer = scores(test, label, table.probability)[0], by_fuxictr(train, test, label)
    title = "DeepFM, amazon_access.csv, test AUC"
    return Row(title, f"{auc:.4f}", f"FuxiCTR {peer:.4f}", "within 0.003", auc >= peer - 0.003)


def measure():
    with scratch_mill() as mill:
        yield from map(against_catboost, ("amazon_access.csv", "coupon.csv", "criteo.tsv"))
        yield against_fuxictr(mill)
