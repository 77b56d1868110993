"""Training speed of DeepFM, LR, FM and FFM on one core, on generated impressions.

Peers are fed ready batches or their own binary cache, so only training is timed. Quality
is that of each side's better epoch. No peer uses the network: torch-rechub's trackers are off by
default, and FuxiCTR's Ray loader is not imported.
"""

import os
import sys
import tempfile
from collections import OrderedDict
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch

from benchmarks.harness import (
    cpu,
    in_turn,
    silenced,
    speed,
)
from nightmill.tasks.ctr.maths import judging, learners, models
from nightmill.tasks.ctr.maths.arrays import Impressions
from nightmill.tasks.ctr.records import Shape, Trial
from nightmill.tasks.learning import metrics
from nightmill.tasks.learning.training import has_fast_bfloat16

FIELDS, BATCH, SIZE, TEST_ROWS = 24, 1024, 16, 30_000
SIZES = [100, 83_300] * (FIELDS // 2)  # a million values in all
DEEP_ROWS, SHALLOW_ROWS = 80 * BATCH, 200_000
SCORED_EPOCHS = 1, 2, 4
SHALLOW_EPOCHS = 15  # so many that loading xLearn's cache hardly counts


def generated(sizes, rows, seed):
    """Codes as skewed as real ids, and clicks from a hidden factorisation machine."""
    truth, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    codes = np.empty((rows, len(sizes)), np.int32)
    logits, total = np.full(rows, -1.5), np.zeros((rows, 2))
    for at, size in enumerate(sizes):
        codes[:, at] = size ** rng.random(rows) - 1
        vectors = truth.normal(0, 0.18, (size, 2))[codes[:, at]]
        logits += truth.normal(0, 0.2, size)[codes[:, at]] + (total * vectors).sum(1)
        total += vectors
    return codes, (rng.random(rows) < metrics.probability(logits)).astype(np.int8)


def cpu_time(work):
    return cpu(work)()


def ours(model, sizes, training, test, epochs=1, bfloat16=False, **settings):
    codes, clicks = training
    shape = Shape(sizes, [1] * len(sizes), [False] * len(sizes), len(codes), clicks.mean())
    trial = Trial(model, models.defaults(model, settings), 0, bfloat16)
    rows = Impressions(codes, clicks)
    learners.build(trial, shape).learn(rows.take(slice(2 * BATCH)))  # loads the code
    learner = learners.build(trial, shape)
    seconds, qualities = 0, []
    for epoch in range(1, epochs + 1):
        seconds += cpu_time(lambda: learner.learn(rows))
        if epoch in SCORED_EPOCHS:
            qualities.append(judging.quality(learner.logits(test[0]), test[1]))
    return seconds, best(qualities)


def best(qualities):
    return min(qualities, key=lambda quality: quality.log_loss)


def columns_of(codes):
    return {
        f"f{at}": torch.from_numpy(column.astype(np.int64)) for at, column in enumerate(codes.T)
    }


def batches_of(codes, clicks):
    for at in range(0, len(codes), BATCH):
        yield columns_of(codes[at : at + BATCH]), torch.from_numpy(clicks[at : at + BATCH]).float()


def quality_of(chances, clicks):
    chances = np.clip(np.asarray(chances, np.float64).ravel(), 1e-7, 1 - 1e-7)
    return judging.quality(np.log(chances / (1 - chances)), clicks)


def rechub(sizes, training, test, folder):
    from torch_rechub.basic.features import SparseFeature
    from torch_rechub.models.ranking import DeepFM
    from torch_rechub.trainers import CTRTrainer

    features = [SparseFeature(f"f{at}", size, SIZE) for at, size in enumerate(sizes)]
    model = DeepFM(features, features, {"dims": [400] * 3, "dropout": 0.2})
    trainer = CTRTrainer(model, optimizer_params={"lr": 1e-3, "fused": True}, model_path=folder)
    batches = list(batches_of(*training))
    with silenced():
        seconds = cpu_time(lambda: trainer.train_one_epoch(batches))
    with torch.no_grad():
        return seconds, quality_of(model.eval()(columns_of(test[0])), test[1])


def fuxictr_deepfm(sizes, folder, width=400, layer_count=3, l2=None):
    """Its wheel ships no DeepFM, so this joins its FM and MLP layers on its base model."""
    # Its layers import its file loaders, which need Ray, for pretrained embeddings. None is used.
    sys.modules.setdefault("fuxictr.preprocess.tokenizer", SimpleNamespace(load_pretrain_emb=None))
    from fuxictr.features import FeatureMap
    from fuxictr.pytorch import layers
    from fuxictr.pytorch.models import BaseModel

    features = FeatureMap("generated", folder)
    features.features = OrderedDict(
        (f"f{at}", {"type": "categorical", "source": "", "vocab_size": size})
        for at, size in enumerate(sizes)
    )
    features.labels, features.num_fields = ["click"], len(sizes)

    class DeepFM(BaseModel):
        def __init__(self):
            super().__init__(
                features, verbose=0, model_root=folder, metrics=[], embedding_regularizer=l2
            )
            self.embed = layers.FeatureEmbedding(features, SIZE)
            self.fm = layers.FactorizationMachine(features)
            self.deep = layers.MLP_Block(
                SIZE * len(sizes), [width] * layer_count, "ReLU", 1, None, 0.2
            )
            self.compile("adam", "binary_crossentropy", 1e-3)
            self.reset_parameters()
            self.optimizer = torch.optim.Adam(self.parameters(), 1e-3, fused=True)
            self._max_gradient_norm = 10.0

        def forward(self, batch):
            inputs = self.get_inputs(batch)
            vectors = self.embed(inputs)
            return {"y_pred": (self.fm(inputs, vectors) + self.deep(vectors.flatten(1))).sigmoid()}

    return DeepFM()


def fuxictr_epoch(model, training):
    batches = [inputs | {"click": clicks} for inputs, clicks in batches_of(*training)]
    model.train()
    return cpu_time(lambda: [model.train_step(batch).item() for batch in batches])


def fuxictr_quality(model, test):
    with torch.no_grad():
        return quality_of(model.eval()(columns_of(test[0]))["y_pred"], test[1])


def fuxictr(sizes, training, test, folder):
    model = fuxictr_deepfm(sizes, folder)
    return fuxictr_epoch(model, training), fuxictr_quality(model, test)


def write_ffm_text(path, sizes, codes, clicks):
    starts = np.cumsum([0, *sizes[:-1]])
    cells = {
        at: f"{at}:" + pd.Series(codes[:, at] + s).astype(str) + ":1" for at, s in enumerate(starts)
    }
    pd.DataFrame({"click": clicks, **cells}).to_csv(path, sep=" ", header=False, index=False)


def xlearn(model, size, folder, epochs, saved="none"):
    """A fit from its binary cache, which by default saves no model."""
    import xlearn

    os.environ.setdefault("USER", "bench")  # it names its log after this, and aborts without it
    create = {"lr": xlearn.create_linear, "fm": xlearn.create_fm, "ffm": xlearn.create_ffm}
    learner = create[model]()
    learner.setTrain(f"{folder}/train")
    learner.setQuiet()
    if model == "fm":  # these and the rates gave its lowest log loss
        learner.disableNorm()
    settings = {"task": "binary", "epoch": epochs, "k": size, "nthread": 1}
    settings |= {"log": f"{folder}/log", "lr": 0.2 if model == "ffm" else 0.05}
    with silenced():
        learner.fit(settings, saved)
    return learner


def xlearn_quality(model, size, folder, epochs, clicks):
    learner = xlearn(model, size, folder, epochs, f"{folder}/model")
    learner.setTest(f"{folder}/test")
    with silenced():
        learner.predict(f"{folder}/model", f"{folder}/logits")
    return judging.quality(np.loadtxt(f"{folder}/logits"), clicks)


def in_turns(sides):
    """Each side's times and quality, from functions that give one time and the quality."""
    qualities = {}

    def measurement(name):
        seconds, qualities[name] = sides[name]()
        return seconds

    times = in_turn(*(partial(measurement, name) for name in sides))
    return {name: (its, qualities[name]) for name, its in zip(sides, times, strict=True)}


def compared(measure, mine, peers, target):
    """With the quickest peer. Speed counts only if quality is as good as the best peer's."""
    assert mine[1].auc > 0.6, f"{measure}: it did not learn"
    name = min(peers, key=lambda name: peers[name][0].median)
    title, peer = f"{measure} (AUC {mine[1].auc:.3f})", f"{name} (AUC {peers[name][1].auc:.3f})"
    row = speed(title, mine[0], peer, peers[name][0], target)
    return replace(
        row, met=row.met and all(mine[1].auc >= q.auc - 0.002 for _, q in peers.values())
    )


def deep_rows(folder):
    data = SIZES, generated(SIZES, DEEP_ROWS, 0), generated(SIZES, TEST_ROWS, 1)
    settings = {"size": SIZE, "width": 400, "layers": 3, "batch": BATCH, "dropout": 0.2}
    targets = {"float32": 3} | ({"bfloat16": 6} if has_fast_bfloat16() else {})
    torch.manual_seed(0)
    found = in_turns(
        {"FuxiCTR": partial(fuxictr, *data, folder), "torch-rechub": partial(rechub, *data, folder)}
        | {one: partial(ours, "deepfm", *data, 1, one != "float32", **settings) for one in targets}
    )
    peers = {name: its for name, its in found.items() if name not in targets}
    for kind, target in targets.items():
        yield compared(f"DeepFM 400x3 in {kind}, {DEEP_ROWS:,} rows", found[kind], peers, target)


def shallow_row(model, size, training, test, folder):
    its = best([xlearn_quality(model, size, folder, n, test[1]) for n in SCORED_EPOCHS])
    found = in_turns(
        {
            "ours": partial(ours, model, SIZES, training, test, SHALLOW_EPOCHS, size=size),
            "xLearn": lambda: (cpu_time(lambda: xlearn(model, size, folder, SHALLOW_EPOCHS)), its),
        }
    )
    title = f"{model.upper()}, {SHALLOW_EPOCHS} epochs of {SHALLOW_ROWS:,} rows"
    return compared(title, found.pop("ours"), found, 2)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        yield from deep_rows(folder)
        training, test = generated(SIZES, SHALLOW_ROWS, 0), generated(SIZES, TEST_ROWS, 1)
        write_ffm_text(f"{folder}/train", SIZES, *training)
        write_ffm_text(f"{folder}/test", SIZES, *test)
        for model, size in (("lr", 4), ("fm", SIZE), ("ffm", 4)):
            yield shallow_row(model, size, training, test, folder)
