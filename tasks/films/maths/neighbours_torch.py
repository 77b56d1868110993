"""`neighbours.tile` with a faster screen, in int8 or on a GPU. Candidates are scored as ever."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nightmill.tasks.films.maths.grades import BINS, GRADES, PAIR_COUNTS
from nightmill.tasks.films.maths.neighbours import Block, Tile, offer, side_of, tile
from nightmill.tasks.films.records import Scale
from nightmill.tasks.learning.training import best_device, is_faster

_STRIP = 2048  # rows of the tile that are on the GPU at a time


def _int8_matmul(left: NDArray[Any], right: NDArray[Any], out: NDArray[Any]) -> None:
    torch._int_mm(torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(out))


@cache
def has_exact_int8() -> bool:
    """Without VNNI instructions, the CPU's int8 products saturate, or are emulated slowly."""
    rows = np.random.default_rng(0).choice(np.array([-127, 127], np.int8), (256, 256))
    out, floats = np.empty((256, 256), np.int32), torch.from_numpy(rows).float()
    try:
        gains = is_faster(lambda: _int8_matmul(rows, rows.T, out), lambda: floats @ floats.T)
    except RuntimeError:
        return False
    return gains and np.array_equal(out, floats @ floats.T)


def int8_tile(rows: Block, columns: Block, top: int, scale: Scale) -> Tile:
    return tile(rows, columns, top, scale, _int8_matmul if has_exact_int8() else None)


def _on_device(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array).to(best_device())


def _sparse(matrix: Any) -> torch.Tensor:
    entries = matrix.tocoo()
    places, values = np.array(entries.coords, np.int64), entries.data.astype(float)
    return torch.sparse_coo_tensor(
        _on_device(places), _on_device(values), matrix.shape, check_invariants=True
    ).coalesce()


def _hopeful(score: torch.Tensor, error: Any, listable: list[torch.Tensor], top: int) -> Any:
    """Pairs whose best case reaches the worst case of the last in their column's or row's list."""
    found = torch.zeros_like(listable[0])
    for axis, allowed in enumerate(listable):
        worst = (score - error).masked_fill_(~allowed, -torch.inf)
        bars = worst.topk(min(top, worst.shape[axis]), axis).values.amin(axis, keepdim=True)
        found |= allowed & (score + error >= bars)
    return found


def gpu_tile(rows: Block, columns: Block, top: int, scale: Scale) -> Tile:
    a, a_units = side_of(rows, top)
    b, b_units = (a, a_units) if rows.first == columns.first else side_of(columns, top)
    width, error = a_units.shape[1], a.errors[0] + b.errors[0]
    others, means, spreads = _on_device(b_units), _on_device(b.means), _on_device(b.spreads)
    places, postings = _on_device(b.first + np.arange(len(b_units))), _sparse(columns.matches.T)
    counts = np.zeros(PAIR_COUNTS, np.int64)
    for start in range(0, len(a_units), _STRIP):
        strip = slice(start, start + _STRIP)
        mean, spread = _on_device(a.means[strip, None]), _on_device(a.spreads[strip, None])
        own = _on_device(a.first + np.arange(len(a_units))[strip, None])
        is_pair = own < places if a is b else own != places
        pearson = (_on_device(a_units[strip]) @ others.T).double()
        cross, level = 2 * spread * spreads, spread**2 + spreads**2 + width * (mean - means) ** 2
        square = level - cross * pearson
        matches = torch.sparse.mm(_sparse(rows.matches[strip]), postings).to_dense()
        listable = [is_pair & _on_device(one) for one in (a.allowed[strip, None], b.allowed)]
        wanted = _hopeful(pearson, error, listable, top)
        wanted |= _hopeful(-square, cross * error + 1e-9 * level, listable, top)
        wanted |= _hopeful(pearson + matches, error, listable, top)
        i, j = wanted.nonzero().T
        found = torch.stack([start + i.double(), j.double(), pearson[wanted], matches[wanted]], 1)
        offer(a, b, found.cpu().numpy())

        distance = square[is_pair].abs().sqrt()
        cell = ((pearson[is_pair] + 1) * (BINS / 2)).clamp(0, BINS - 1).long() * BINS
        cell += (distance / scale.bin_width).clamp(max=BINS - 1).long()
        cell = cell * len(GRADES) + torch.bucketize(distance, _on_device(np.array(scale.cuts)))
        counts += torch.bincount(cell, minlength=counts.size).cpu().numpy().reshape(counts.shape)
    return a, b, counts
