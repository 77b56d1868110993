"""The mean squared error of a whole population of tanh networks.

Rows go in tiles that stay in the first-level cache through every layer of every genome.
"""

from collections.abc import Callable

import numba
import numpy as np

from nightmill.tasks.learning.network import Floats, Network

_TILE = 256
_F = np.float32


@numba.njit(inline="always", fastmath=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _tanh(z: float) -> float:
    """Lambert's continued fraction, within 1e-4 of tanh. Unlike the library's, it vectorises."""
    x = min(max(_F(z), _F(-4.97)), _F(4.97))
    square = x * x
    above = x * (_F(135135) + square * (_F(17325) + square * (_F(378) + square)))
    return above / (_F(135135) + square * (_F(62370) + square * (_F(3150) + square * _F(28))))  # type: ignore[return-value]


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _squared_errors(genomes: Floats, sizes: Floats, tiles: Floats, y: Floats, rows: int) -> Floats:
    totals = np.zeros(len(genomes))
    buffers = np.empty((2, sizes[1:].max(), _TILE), np.float32)
    for tile in range(len(tiles)):
        for member in range(len(genomes)):
            genome, below, start = genomes[member], tiles[tile], 0
            for depth in range(1, len(sizes) - 1):
                inputs, units = sizes[depth - 1], sizes[depth]
                sums = buffers[depth % 2, :units]
                np.dot(genome[start : start + units * inputs].reshape(units, inputs), below, sums)
                start += units * inputs
                for unit in range(units):
                    bias, line = genome[start + unit], sums[unit]
                    for row in range(_TILE):
                        line[row] = _tanh(line[row] + bias)
                below, start = sums, start + units
            errors, wanted = buffers[(len(sizes) - 1) % 2, 0], y[tile]
            for row in range(_TILE):
                errors[row] = genome[-1] - wanted[row]
            for unit in range(len(below)):
                weight, line = genome[start + unit], below[unit]
                for row in range(_TILE):
                    errors[row] += weight * line[row]
            total = _F(0)
            for row in range(min(_TILE, rows - tile * _TILE)):
                total += errors[row] * errors[row]
            totals[member] += total
    return totals / rows


def mean_squared_error(network: Network, x: Floats, y: Floats) -> Callable[[Floats], Floats]:
    """`x` is (input, row). The function that it gives scores (genome, weight) populations."""
    padded = np.pad(np.vstack([x, y]).astype(np.float32), ((0, 0), (0, -len(y) % _TILE)))
    tiled = padded.reshape(len(padded), -1, _TILE).transpose(1, 0, 2)  # (tile, input, row)
    inputs, targets, sizes = tiled[:, :-1].copy(), tiled[:, -1].copy(), np.array(network.sizes)
    return lambda genomes: _squared_errors(genomes, sizes, inputs, targets, len(y))
