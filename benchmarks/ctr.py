"""Click prediction on real files, and whole commands against the script in ctr_script.py."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.ctr_models import generated
from benchmarks.harness import Row, real_file, scratch_mill, speed
from nightmill.tasks.ctr import demo
from nightmill.tasks.ctr.maths import models

SCRIPT = Path(__file__).with_name("ctr_script.py")
SCRIPT_TRIALS = 10  # of LightGBM; with three of LR, 13 as `auto` gets


def split(frame, is_test, folder):
    paths = folder / "train.csv", folder / "test.csv"
    frame[~is_test].to_csv(paths[0], index=False)
    frame[is_test].to_csv(paths[1], index=False)
    return paths


def real(name, folder):
    """The training file, the test file and the label."""
    path, options = real_file(f"ctr/{name}"), {"dtype": str, "keep_default_na": False}
    if name == "coupon.csv":
        frame = pd.read_csv(path, sep=";", **options)
        return *split(frame, np.arange(len(frame)) % 5 == 4, folder), "Y"
    if name == "amazon_access.csv":
        frame = pd.read_csv(path, **options)
        return *split(frame, np.arange(len(frame)) % 5 == 4, folder), "ACTION"
    if name == "criteo.tsv":
        frame = pd.read_csv(
            path, sep="\t", names=["click", *map("x{}".format, range(39))], **options
        )
    else:
        frame = pd.read_csv(path, **options)
    return *split(frame, np.arange(len(frame)) >= 0.8 * len(frame), folder), "click"


def generated_log(rows, seed=0):
    codes, clicks = generated([10, 30, 100, 300, 3000, 50_000] * 2, rows, seed)
    names = np.char.add("v", np.arange(50_000).astype(str))
    columns = {f"f{at}": pd.Categorical.from_codes(c, names) for at, c in enumerate(codes.T)}
    return pd.DataFrame(columns | {"click": clicks})


def scores(test, label, chances):
    clicks = pd.read_csv(test, usecols=[label])[label]
    return roc_auc_score(clicks, chances), log_loss(clicks, chances)


def by_command(mill, name, train, test, label):
    """Two cold commands."""
    started = time.monotonic()
    mill.run("run", "ctr.train", "--data", train, "--label", label, "--name", name, timeout=900)
    job = mill.json("run", "ctr.predict", "--data", test, "--name", name)
    seconds = time.monotonic() - started
    chances = mill.client().job(job["id"]).table("ctr_predictions").probability
    return seconds, *scores(test, label, chances)


def by_script(train, test, label):
    database, started = train.with_name("script.db"), time.monotonic()
    two_cores = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    command = [sys.executable, SCRIPT, train, test, label, ",", str(SCRIPT_TRIALS), database]
    subprocess.run(command, env=two_cores, check=True)
    seconds = time.monotonic() - started
    with closing(sqlite3.connect(database)) as connection:
        chances = pd.read_sql("SELECT probability FROM scores", connection).probability
    return seconds, *scores(test, label, chances)


def against_script(mill, name, files):
    (seconds, auc, loss), peer = by_command(mill, name, *files), by_script(*files)
    assert auc > 0.6, f"{name}: AUC {auc}"
    is_coupon = name == "coupon.csv"
    yield Row(
        f"CTR auto, {name}, test rows",
        f"AUC {auc:.3f}, log loss {loss:.4f}",
        f"better of tuned LR and LightGBM: AUC {peer[1]:.3f}, log loss {peer[2]:.4f}",
        "AUC 0.84" if is_coupon else "log loss within 0.005",
        auc >= 0.84 if is_coupon else loss <= peer[2] + 0.005,
    )
    yield speed(f"CTR, {name}, file in to rows in the database", seconds, "script", peer[0], 2)


def each_model(mill):
    train, test, label = real("coupon.csv", mill.folder)
    client = mill.client()
    mill.start("worker")
    jobs = {}
    for model in models.SPACES:
        # The two with targets get their usual search; the others, their default settings.
        trials = None if model in ("fm", "deepfm") else 1
        options = {"label": label, "model": model, "name": model, "trials": trials}
        jobs[model] = client.submit("ctr.train", data=train, **options)
    for model, job in jobs.items():
        job.wait()
        table = client.submit("ctr.predict", data=test, name=model).wait().table("ctr_predictions")
        auc = scores(test, label, table.probability)[0]
        if model == "lr":
            lr_auc = auc
            yield Row("CTR lr, coupon.csv, test AUC", f"{auc:.3f}")
        else:
            target = {"fm": 0.80, "deepfm": 0.82}.get(model, lr_auc + 0.03)
            title = f"CTR {model}, coupon.csv, test AUC"
            yield Row(title, f"{auc:.3f}", "", f"{target:.3f}", auc >= target)


def analyses(mill):
    client = mill.client(inline=True)
    log = real_file("ctr/ab_log.csv")
    test = client.submit("ctr.abtest", data=log, label="click", arm="policy").wait()
    p_value = test.result["p_value"]
    assert round(p_value, 4) == 0.0315
    yield Row("CTR A/B test, ab_log.csv", f"p = {p_value:.4f}", "", "p = 0.0315", True)
    job = client.submit("ctr.factors", data=demo.impressions(200_000), label="click").wait()
    odds = np.log(job.table("ctr_factors").set_index(["factor", "level"]).odds_ratio)
    errors = [odds["brand", b] - odds["brand", "华为"] - true for b, true in demo.BRANDS.items()]
    worst = np.abs([*errors, odds["interstitial", "1"] - demo.INTERSTITIAL]).max()
    title = "CTR factors, 200,000 generated rows, worst error in planted log odds"
    yield Row(title, f"{worst:.3f}", "", "under 0.1", worst < 0.1)


def measure():
    with scratch_mill() as mill:
        frame = generated_log(300_000)
        files = *split(frame, np.arange(len(frame)) >= 250_000, mill.folder), "click"
        frame[:3000].to_csv(small := mill.folder / "small.csv", index=False)
        mill.run("run", "ctr.train", "--data", small, "--label", "click")  # compiles, once
        yield from against_script(mill, "250,000 generated rows", files)
        for name in ("coupon.csv", "avazu.csv", "criteo.tsv"):
            yield from against_script(mill, name, real(name, mill.folder))
        yield from analyses(mill)
        yield from each_model(mill)
