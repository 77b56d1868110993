"""The chunks of `ads.auction`."""

import numpy as np
import pandas as pd
import pyarrow as pa

from nightmill import Artifact, DataError, Table, artifacts, read, step
from nightmill.tasks.ads.inputs import bids, columns, cycles
from nightmill.tasks.ads.inputs.audience import bid_weights
from nightmill.tasks.ads.maths import auction
from nightmill.tasks.ads.records import AuctionResult, Audience, Sale, SlotSales, Totals

MAX_BIDS = 200_000
_LISTED = 2000  # awards and losing bids in the result; the tables have them all


@step
def open_sale(
    offers: Table,
    rate_card: Table,
    given: str | None,
    audience: Audience | None,
    is_replay: bool,
    reserve_column: str | None,
) -> Sale:
    sheet, card_sheet = read(offers), read(rate_card)
    if len(sheet) > MAX_BIDS:
        raise DataError(f"There are {len(sheet):,} bids; the limit is {MAX_BIDS:,}.")
    card, reading = bids.read_card(card_sheet), [sheet.reading, card_sheet.reading]
    if reserve_column:
        cycle, source = given or "", reserve_column
        reserves = pd.Series(columns.amounts(card_sheet, reserve_column), card.index)
    elif is_replay and not given and not cycles.newest("slot_prices"):
        cycle, source, reserves = "", "", pd.Series(0.0, card.index)
    else:
        prices = cycles.to_sell(given)
        cycle, reserves = prices.partition, bids.by_slot("slot_prices", prices)["reserve"]
        source = f"cycle {cycle}" if is_replay else prices.job_id
    sheet = columns.of_cycle(sheet, cycle, must_match=not is_replay)
    offered = bids.read_bids(sheet, card)
    on_sale = card if is_replay else card[card.index.isin(reserves.index)]
    if on_sale.empty:
        raise DataError(f"No slot that was priced for cycle '{cycle}' is on the rate card.")
    if audience:
        offered["weight"], watched = bid_weights(sheet, audience)
        reading.append(watched)
    capacity = dict(zip(on_sale["slot"], on_sale["capacity"], strict=True))
    return Sale(cycle, bids.book(offered, card, reserves), capacity, source, reading)


@step
def settle(book: Artifact, rows: tuple[int, int], times: float, flat: float | None) -> Artifact:
    """Adds `floor` and `price`, under the book's reserves times a factor or under a flat one.

    A slot whose reserve is NaN sells nothing.
    """
    some = artifacts().get_arrow(book)[rows[0] : rows[1]].to_pandas()
    reserves = some["reserve"] * times if flat is None else flat
    some["floor"] = (reserves * some["seconds"] / 5).round(6)
    names = ("advertiser", "seconds", "amount", "floor", "weight")
    arrays, capacity = [some[name].to_numpy() for name in names], some["capacity"].to_numpy()
    prices = np.empty(len(some))
    for at in some.groupby("slot").indices.values():
        advertisers, seconds, amounts, floors, weights = (array[at] for array in arrays)
        prices[at] = auction.settle(advertisers, seconds, amounts, floors, weights, capacity[at[0]])
    return artifacts().put_frame(some.assign(price=prices))


def _joined(parts: list[Artifact]) -> pd.DataFrame:
    return pa.concat_tables(map(artifacts().get_arrow, parts)).to_pandas()


def _totals(settled: pd.DataFrame, capacity: float) -> Totals:
    won = settled[settled["price"].notna()]
    rates = 5 * won["price"] / won["seconds"]
    return Totals(
        revenue=round(won["price"].sum(), 2),
        fill_rate=won["seconds"].sum() / capacity if capacity else 0.0,
        winners=len(won),
        median_price_5s=round(rates.median(), 2) if len(won) else 0.0,
    )


@step
def add_up(parts: list[Artifact], capacity: float) -> Totals:
    return _totals(_joined(parts), capacity)


@step
def close_sale(sale: Sale, parts: list[Artifact]) -> tuple[AuctionResult, dict[str, Artifact]]:
    """The result, and each table's rows."""
    every = _joined(parts)
    won = every["price"].notna()
    causes = {
        "won": won,
        "the slot was not priced for this cycle": every["floor"].isna(),
        "longer than the slot": every["seconds"] > every["capacity"],
        "below the reserve": (every["amount"] < every["floor"]) | (every["amount"] == 0),
    }
    outbid = "outbid" if (every["weight"] == 1).all() else "outbid, given audience match"
    reason = np.select(list(causes.values()), list(causes), outbid)
    every = every.assign(cycle=sale.cycle, won=won.astype(int), reason=reason)
    sold = every[won].groupby("slot")[["seconds", "price"]].sum()
    slots = pd.DataFrame(sale.capacity.items(), columns=["slot", "capacity_s"])
    slots = slots.join(sold.set_axis(["sold_s", "revenue"], axis=1).round(3), on="slot").fillna(0)
    lost = every.loc[~won, [*bids.STORED[:4], "floor", "reason"]]
    awards = every.loc[won, ["cycle", "slot", "advertiser", "seconds", "price"]]
    result = AuctionResult(
        **vars(_totals(every, sum(sale.capacity.values()))),
        cycle=sale.cycle,
        priced_by=sale.reserves,
        bids=len(every),
        repeated_bids=int(every.duplicated(bids.STORED).sum()),
        slots=[SlotSales(**row) for row in columns.records(slots)],
        top_advertisers=awards.groupby("advertiser")["price"].sum().round(2).nlargest(20).to_dict(),
        awards=columns.records(awards[:_LISTED].drop(columns="cycle")),
        lost=lost["reason"].value_counts().to_dict(),
        losing_bids=columns.records(lost[:_LISTED]),
    )
    every = every[["cycle", *bids.STORED, "floor", "won", "price", "reason"]]
    store = artifacts().put_frame
    return result, {"slot_awards": store(awards), "slot_bids": store(every)}
