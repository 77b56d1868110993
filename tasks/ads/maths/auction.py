"""Sealed-bid auctions: a slot's exact winners and VCG prices, and a cycle within budgets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nightmill.tasks.ads.maths import knapsack


class Bid(NamedTuple):
    advertiser: str
    seconds: float
    amount: float
    floor: float  # NaN in a slot that is not on sale
    weight: float = 1.0


def in_ticks(seconds: Iterable[float], capacity: float) -> tuple[list[int], int]:
    """The lengths and the room, in the longest tick that divides every length, such as 5 s."""
    lengths = [round(one * 1000) for one in seconds]
    tick = math.gcd(*lengths) or 1
    return [one // tick for one in lengths], min(round(capacity * 1000), sum(lengths)) // tick


def settle(bids: Sequence[Bid], capacity: float) -> dict[int, float]:
    """The price of each winning bid of one slot, by its index.

    An advertiser pays the value that the others lose by its taking part. One with several
    winning bids pays each floor, and the same share of what each bid offers above it.
    """
    able = [
        at
        for at, bid in enumerate(bids)
        if bid.amount >= bid.floor and bid.amount > 0 and bid.seconds <= capacity
    ]
    sizes, room = in_ticks((bids[at].seconds for at in able), capacity)
    if sum(sizes) <= room:
        return {at: bids[at].floor for at in able}
    values = {at: bids[at].weight * bids[at].amount for at in able}
    items = list(zip(sizes, values.values(), strict=True))
    won: dict[str, list[int]] = defaultdict(list)
    for taken in knapsack.pack(items, room):
        won[bids[able[taken]].advertiser].append(able[taken])
    own: dict[str, list[knapsack.Item]] = {advertiser: [] for advertiser in won}
    losers: list[knapsack.Item] = []
    for at, item in zip(able, items, strict=True):
        own.get(bids[at].advertiser, losers).append(item)
    total = sum(values[at] for mine in won.values() for at in mine)
    prices = {}
    without = knapsack.best_without_each(list(own.values()), losers, room)
    for mine, others in zip(won.values(), without, strict=True):
        offered = sum(values[at] for at in mine)
        least = sum(bids[at].weight * bids[at].floor for at in mine)
        harm = others - (total - offered)
        share = (harm - least) / (offered - least) if offered > least else 0
        for at in mine:
            floor, amount = bids[at].floor, bids[at].amount
            owed = round(floor + share * (amount - floor), 2) if share > 0 else floor
            prices[at] = min(max(owed, floor), amount)
    return prices


def settle_within(
    bids: Sequence[Bid], capacity: float, left: dict[str, float]
) -> tuple[dict[int, float], list[float]]:
    """The prices, and the amount that each bid counted for. Charges them to `left`.

    `left` holds what remains of each budget; an advertiser that it lacks has no limit.
    """
    bids = [
        bid._replace(amount=left[bid.advertiser])
        if bid.amount > left.get(bid.advertiser, math.inf)
        else bid
        for bid in bids
    ]
    while True:
        prices = settle(bids, capacity)
        limited = [at for at in prices if bids[at].advertiser in left]
        after = {bids[at].advertiser: left[bids[at].advertiser] for at in limited}
        afforded = set()
        for at in sorted(limited, key=lambda at: -bids[at].amount / bids[at].seconds):
            if (rest := round(after[bids[at].advertiser] - prices[at], 6)) >= 0:
                after[bids[at].advertiser] = rest
                afforded.add(at)
        if not (overspent := {bids[at].advertiser for at in limited if at not in afforded}):
            left |= after
            return prices, [bid.amount for bid in bids]
        bids = [
            bid._replace(amount=0) if bid.advertiser in overspent and at not in afforded else bid
            for at, bid in enumerate(bids)
        ]
