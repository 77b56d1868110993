"""Trains and scores a deep model, on CUDA where there is one."""

from functools import cached_property

import numpy as np
import torch
from torch.nn import functional

from nightmill.tasks.ctr.maths.arrays import Arrays, Floats, Impressions, Ints, pooled
from nightmill.tasks.ctr.maths.networks import DEEP_MODELS
from nightmill.tasks.ctr.records import Shape, Trial
from nightmill.tasks.learning import training

_SCORING_ROWS = 2048  # bounds the memory of the activations


class Deep:
    def __init__(self, trial: Trial, shape: Shape, state: Arrays | None) -> None:
        """`state` is its own or, for a new FNN, an FM's."""
        torch.manual_seed(trial.seed)
        self._trial, self._device = trial, training.best_device()
        self.network = DEEP_MODELS[trial.model](shape, trial.settings)
        self._checkpoint = None
        if state and "table_vectors" in state:
            start = np.column_stack([state["table_vectors"], state["table_weights"]])
            self.network.table.vectors.copy_(torch.from_numpy(start))
        elif state:
            training.load_weights(self.network, state)
            self._checkpoint = state
        self.network.to(self._device).eval()
        batch = trial.settings.get("batch") or min(max(shape.rows // 32, 32), 1024)
        self._batch = int(batch)

    @cached_property
    def _optimiser(self) -> torch.optim.Optimizer:
        """Made on first use: it imports much of torch that scoring does not need."""
        rate = self._trial.settings["rate"]
        optimiser = torch.optim.Adam(self.network.parameters(), rate, fused=True)
        if self._checkpoint:
            training.restore(self.network, optimiser, self._checkpoint)
            self._checkpoint = None
        return optimiser

    def learn(self, impressions: Impressions) -> None:
        optimiser = self._optimiser
        x = torch.from_numpy(pooled(impressions.codes)).to(self._device)
        y, shown = (
            torch.tensor(v).float().to(x.device) for v in (impressions.clicks, impressions.shown)
        )

        def loss_of(rows: torch.Tensor) -> torch.Tensor:
            logits = self.network(x.index_select(0, rows))
            return functional.binary_cross_entropy_with_logits(logits, y[rows], shown[rows])

        # Batches of nearly equal size: a last one of a few rows would jolt the weights.
        batches = torch.randperm(len(x)).to(self._device).tensor_split(-(-len(x) // self._batch))
        training.train(self.network, optimiser, batches, loss_of, self._trial.bfloat16)
        self.network.eval()

    def logits(self, codes: Ints) -> Floats:
        with torch.inference_mode():
            blocks = torch.from_numpy(pooled(codes)).to(self._device).split(_SCORING_ROWS)
            return torch.cat([self.network(block) for block in blocks]).cpu().numpy()

    def state(self) -> Arrays:
        return training.checkpoint(self.network, self._optimiser)
