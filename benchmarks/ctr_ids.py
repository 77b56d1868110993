"""Real logs of ids: `auto` against a default CatBoost, and DeepFM against FuxiCTR's.

Times are the CPU seconds of whole commands and of a new worker, start-up included.
"""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks import ctr_models
from benchmarks.ctr import by_command, real, scores
from benchmarks.harness import Row, cpu_seconds, scratch_mill, speed, until

CATBOOST = Path(__file__).with_name("ctr_catboost.py")
LEAST_AUC = {"amazon_access.csv": 0.897, "coupon.csv": 0.849}
MOST_LOSS = {"criteo.tsv": 0.469}
MOST_EPOCHS, PATIENCE = 40, 3  # as ours


def commands_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def by_catboost(name, train, test, label):
    out, options = train.with_name("chances.npy"), ["--ids"] * (name == "amazon_access.csv")
    subprocess.run([sys.executable, CATBOOST, train, test, label, out, *options], check=True)
    return scores(test, label, np.load(out))


def against_catboost(name):
    with scratch_mill() as mill:
        files, started = real(name, mill.folder), commands_cpu()
        peer = by_catboost(name, *files)
        peer_seconds, started = commands_cpu() - started, commands_cpu()
        worker = mill.start("worker")
        until(mill.client().workers)
        _, auc, loss = by_command(mill, name, *files)
        seconds = commands_cpu() - started + cpu_seconds([worker.pid])
    yield Row(
        f"CTR auto, {name}, test rows",
        f"AUC {auc:.4f}, log loss {loss:.4f}",
        f"CatBoost: AUC {peer[0]:.4f}, log loss {peer[1]:.4f}",
        f"AUC {LEAST_AUC[name]}" if name in LEAST_AUC else f"log loss {MOST_LOSS[name]}",
        auc >= LEAST_AUC.get(name, 0) and loss <= MOST_LOSS.get(name, np.inf),
    )
    yield speed(f"CTR auto, {name}, CPU time", seconds, "CatBoost", peer_seconds, 2)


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
    title = "CTR deepfm, amazon_access.csv, test AUC"
    return Row(title, f"{auc:.4f}", f"FuxiCTR {peer:.4f}", "within 0.003", auc >= peer - 0.003)


def measure():
    with scratch_mill() as mill:
        train, _, label = real("avazu.csv", mill.folder)
        mill.run("run", "ctr.train", "--data", train, "--label", label)  # compiles, once
        for name in [*LEAST_AUC, *MOST_LOSS]:
            yield from against_catboost(name)
        yield against_fuxictr(mill)
