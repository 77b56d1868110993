"""The 0/1 knapsack, exactly. `best[room]` is the greatest value that fits in that much room."""

from collections.abc import Iterator, Sequence

import numpy as np

from nightmill.tasks.learning.network import Floats

Item = tuple[int, float]  # size, from 1 to the room; value


def pack(items: Sequence[Item], room: int) -> list[int]:
    """The indices of the most valuable items that fit. Of equal choices, the earlier."""
    best, is_taken = np.zeros(room + 1), []
    for size, value in items:
        with_it = best[:-size] + value
        is_taken.append(with_it > best[size:])
        np.maximum(best[size:], with_it, out=best[size:])
    taken = []
    for at in reversed(range(len(items))):
        if (left := room - items[at][0]) >= 0 and is_taken[at][left]:
            taken.append(at)
            room = left
    return taken[::-1]


def best_without_each(
    groups: Sequence[Sequence[Item]], others: Sequence[Item], room: int
) -> list[float]:
    """For each group, the greatest value of all the items outside it."""

    def added(best: Floats, some: Sequence[Sequence[Item]]) -> Floats:
        best = best.copy()
        for group in some:
            for size, value in group:
                np.maximum(best[size:], best[:-size] + value, out=best[size:])
        return best

    # Each half starts from a table that holds the other half, so an item is added log2(groups)
    # times, and not once for every group.
    def halved(best: Floats, some: Sequence[Sequence[Item]]) -> Iterator[float]:
        if len(some) == 1:
            yield float(best[-1])
        elif some:
            first, second = some[: len(some) // 2], some[len(some) // 2 :]
            yield from halved(added(best, second), first)
            yield from halved(added(best, first), second)

    return list(halved(added(np.zeros(room + 1), [others]), groups))
