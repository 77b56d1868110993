"""Click prediction on real files, and whole commands against the script in ctr_script.py."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.ctr_models import generated
from benchmarks.harness import against_script, real_file, scratch_mill, script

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


def plan_for(train, test, label):
    return [("ctr.train", {"data": train, "label": label}), ("ctr.predict", {"data": test})]


def shown(auc, loss):
    return f"AUC {auc:.3f}, log loss {loss:.4f}"


def whole_commands(mill, name, files, *targets):
    def both_scores(job):
        tables = (
            job.table("ctr_predictions"),
            pd.read_sql("scores", f"sqlite:///{mill.folder}/peer.db"),
        )
        ours, theirs = (scores(*files[1:], one.probability) for one in tables)
        assert ours[0] > 0.6, f"{name}: AUC {ours[0]}"
        return shown(*ours), shown(*theirs)

    peer = partial(script, mill, "ctr_script.py", *files, ",", SCRIPT_TRIALS, "peer.db")
    return against_script(name, mill, plan_for(*files), peer, both_scores, *targets)


def measure():
    with scratch_mill() as mill:
        frame = generated_log(300_000)
        files = *split(frame, np.arange(len(frame)) >= 250_000, mill.folder), "click"
        yield from whole_commands(mill, "250,000 generated rows", files, 2.5)
        for name in ("coupon.csv", "avazu.csv", "criteo.tsv"):
            yield from whole_commands(mill, name, real(name, mill.folder), 1, 2)
