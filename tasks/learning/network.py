"""The back-propagation network. Many networks of one shape train as one batched computation.

Weights are (member, weight): each layer's matrix row by row, then its biases. Activations
are (member, unit, row), which keeps the long axis contiguous.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Activation = Literal["linear", "tanh", "sigmoid", "relu"]
Loss = Literal["squared", "absolute", "logistic"]


def activate(kind: Activation, z: Floats) -> Floats:
    """In place."""
    if kind == "tanh":
        np.tanh(z, out=z)
    elif kind == "relu":
        np.maximum(z, 0, out=z)
    elif kind == "sigmoid":  # through tanh, which is quick and cannot overflow
        z *= 0.5
        np.tanh(z, out=z)
        z *= 0.5
        z += 0.5
    return z


def slope(kind: Activation, output: Floats) -> Any:
    if kind == "tanh":
        return 1 - output * output
    if kind == "sigmoid":
        return output * (1 - output)
    return output > 0 if kind == "relu" else 1


@dataclass(frozen=True)
class Network:
    sizes: tuple[int, ...]  # inputs, hidden layers, outputs
    hidden: Activation = "tanh"
    output: Activation = "linear"

    @property
    def size(self) -> int:
        return sum((inputs + 1) * units for inputs, units in pairwise(self.sizes))

    def layers(self, weights: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Views of each layer: (member, unit, input) and (member, unit, 1)."""
        start = 0
        for inputs, units in pairwise(self.sizes):
            middle = start + units * inputs
            yield (
                weights[:, start:middle].reshape(-1, units, inputs),
                weights[:, middle : middle + units, None],
            )
            start = middle + units

    def initial(self, members: int, rng: np.random.Generator) -> Floats:
        """Glorot's uniform start."""
        weights = rng.uniform(-1, 1, (members, self.size)).astype(np.float32)
        for matrix, biases in self.layers(weights):
            limit = np.sqrt(6 / (matrix.shape[1] + matrix.shape[2]))
            matrix *= limit
            biases *= limit
        return weights

    def activations(self, weights: Floats, x: Floats) -> list[Floats]:
        """`x` is (input, row), or (member, input, row) where members have their own rows."""
        values = [x]
        for depth, (matrix, biases) in enumerate(self.layers(weights), 2):
            # Over a single input, matmul is much slower than the product that it equals.
            z = matrix * values[-1] if matrix.shape[2] == 1 else matrix @ values[-1]
            z += biases
            values.append(activate(self.output if depth == len(self.sizes) else self.hidden, z))
        return values

    def predict(self, weights: Floats, x: Floats) -> Floats:
        return self.activations(weights, x)[-1]

    def deltas(self, weights: Floats, values: list[Floats], top: Floats) -> list[Floats]:
        """Back-propagates `top`, a derivative by the last layer's sums, to each layer's sums."""
        found = [top]
        layers = list(self.layers(weights))
        for (matrix, _), below in zip(layers[:0:-1], values[-2:0:-1], strict=True):
            back = matrix.transpose(0, 2, 1)
            delta = back * found[0] if back.shape[2] == 1 else back @ found[0]
            delta *= slope(self.hidden, below)
            found.insert(0, delta)
        return found

    def gradient(
        self,
        weights: Floats,
        x: Floats,
        y: Floats,
        sample_weight: Floats | float,
        loss: Loss = "squared",
    ) -> tuple[Floats, Floats]:
        """The gradient of the sum of `sample_weight` times the loss, and the outputs.

        `sample_weight` broadcasts against (member, output, row): 1/rows for a mean, 0 to mask a
        cell. The logistic loss is for a sigmoid output.
        """
        values = self.activations(weights, x)
        top = values[-1] - y
        if loss != "logistic":
            top = 2 * top if loss == "squared" else np.sign(top)
            top *= slope(self.output, values[-1])
        top *= sample_weight
        return self.backward(weights, values, top)[0], values[-1]

    def backward(self, weights: Floats, values: list[Floats], top: Floats) -> tuple[Floats, Floats]:
        """The derivatives by the weights, and by the first layer's sums."""
        gradient = np.empty_like(weights)
        deltas = self.deltas(weights, values, top)
        for (matrix, biases), delta, below in zip(
            self.layers(gradient), deltas, values, strict=False
        ):
            matrix[:] = delta @ below.swapaxes(-1, -2)
            biases[:] = delta.sum(axis=2, keepdims=True)
        return gradient, deltas[0]


def fit(
    weights: Floats,
    gradient_at: Callable[[int], Floats],
    rates: Iterable[float],
    decay: float = 0.0,
    after: Callable[[int], bool | None] | None = None,
) -> None:
    """Adam, in place, with one update for each rate. `decay` is decoupled weight decay.

    Both functions get the update's number, from 0. `after` may return True to stop.
    """
    mean, square = np.zeros_like(weights), np.zeros_like(weights)
    for update, rate in enumerate(rates):
        gradient = gradient_at(update)
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient * gradient - square)
        if decay:
            weights *= 1 - rate * decay
        unbiased = rate * (1 - 0.999 ** (update + 1)) ** 0.5 / (1 - 0.9 ** (update + 1))
        weights -= unbiased * mean / (np.sqrt(square) + 1e-8)
        if after and after(update):
            return
