"""Reads sealed bids into a book, and adds up how they were settled."""

from typing import Any

import numpy as np
import pandas as pd

from nightmill import DataError, Output, Reading, Sheet, artifacts, near_match, read_output
from nightmill import cells as cell_rules
from nightmill.storage.reading.cells import name_key
from nightmill.tasks.ads import columns, cycles
from nightmill.tasks.ads.records import Audience, Book, Sale, Settled

MAX_BIDS = 200_000
MAX_BIDS_A_SLOT = 2000
MAX_SECONDS = 86_400
LISTED = 2000  # losing bids in the result; `slot_bids` has them all
_BIDS_A_CHUNK = 1000
_STORED = ["slot", "advertiser", "seconds", "amount", "category", "weight"]


def reserves_of(output: Output) -> pd.Series:
    prices = read_output("slot_prices", output.job_id)
    return prices.set_index(prices["slot"].map(cell_rules.spelling))["reserve"]


def _card(sheet: Sheet) -> pd.DataFrame:
    capacity = columns.amounts(sheet, "capacity_s", 0, MAX_SECONDS)
    names = sheet.text("slot").to_numpy()
    return pd.DataFrame({"slot": names, "capacity": capacity}, columns.slot_keys(sheet))


def _book(bids: pd.DataFrame, card: pd.DataFrame, reserves: pd.Series) -> Book:
    """`bids` is indexed by slot key. Sorted, so that row order decides no tie."""
    bids = bids.assign(
        slot=card["slot"].reindex(bids.index),
        capacity=card["capacity"].reindex(bids.index),
        reserve=reserves.reindex(bids.index),
    )
    bids = bids.reset_index(drop=True).sort_values(_STORED)
    sizes = bids.groupby("slot", sort=False).size()
    if sizes.max() > MAX_BIDS_A_SLOT:
        raise DataError(f"Slot {sizes.idxmax()} has over {MAX_BIDS_A_SLOT:,} bids, the limit.")
    batches, start = [], 0
    for stop in sizes.cumsum().tolist():
        if stop - start >= _BIDS_A_CHUNK or stop == len(bids):
            batches.append((start, stop))
            start = stop
    return Book(artifacts().put_frame(bids), batches)


def rebooked(past: pd.DataFrame, card: Sheet, reserves: pd.Series) -> Book | None:
    """An earlier auction's bids, under other reserves."""
    slots = _card(card)
    bids = past.set_index(past["slot"].map(cell_rules.spelling).to_numpy())[_STORED]
    bids = bids[bids.index.isin(slots.index)]
    return _book(bids, slots, reserves) if len(bids) else None


def _weights(sheet: Sheet, audience: Audience) -> tuple[pd.Series, Reading]:
    """The match of the slot's viewers with the bid's category, over their mean match."""
    from nightmill.tasks.ads.audience import matches

    matched, reading = matches(audience)
    categories = sheet.text("category").map(name_key).to_numpy()
    known = [*map(name_key, matched.columns), ""]
    if (unknown := ~np.isin(categories, known)).any():
        hint = near_match(sheet.text("category").iloc[unknown.argmax()], matched.columns)
        raise sheet.error(int(unknown.argmax()), "category", f"is not in ad_matches. {hint}")
    relative = matched.div(matched.mean(axis=1), axis=0).rename(columns=name_key).stack()
    pairs = pd.MultiIndex.from_arrays([columns.keys(sheet, "slot"), categories])
    weights = relative.reindex(pairs)
    sheet.reading.count_cells("category", "no match known, so unweighted", weights.isna().sum())
    return weights.fillna(1).clip(lower=0.01), reading


def open_sale(
    sheet: Sheet,
    card_sheet: Sheet,
    given: str | None,
    audience: Audience | None,
    is_replay: bool,
    reserve_column: str | None,
) -> Sale:
    if len(sheet) > MAX_BIDS:
        raise DataError(f"There are {len(sheet):,} bids; the limit is {MAX_BIDS:,}.")
    card, reading = _card(card_sheet), [sheet.reading, card_sheet.reading]
    if reserve_column:
        cycle, source = given or "", reserve_column
        reserves = pd.Series(columns.amounts(card_sheet, reserve_column), card.index)
    elif is_replay and not given and not cycles.newest("slot_prices"):
        cycle, source, reserves = "", "", pd.Series(0.0, card.index)
    else:
        prices = cycles.to_sell(given)
        cycle, reserves = prices.partition, reserves_of(prices)
        source = f"cycle {cycle}" if is_replay else prices.job_id
    sheet = columns.of_cycle(sheet, cycle, must_match=not is_replay)
    keys = columns.keys(sheet, "slot")
    if (unknown := ~pd.Index(keys).isin(card.index)).any():
        hint = near_match(sheet.text("slot").iloc[unknown.argmax()], card["slot"])
        raise sheet.error(int(unknown.argmax()), "slot", f"is not on the rate card. {hint}")
    if not is_replay and not reserves.index.isin(card.index).any():
        raise DataError(f"No slot that was priced for cycle '{cycle}' is on the rate card.")
    spelled = sheet.text("advertiser").groupby(columns.keys(sheet, "advertiser")).transform("min")
    bids = pd.DataFrame(
        {
            "advertiser": spelled,
            "seconds": columns.amounts(sheet, "seconds", 0.001, MAX_SECONDS),
            "amount": columns.amounts(sheet, "amount"),
            "category": sheet.text("category") if sheet.find("category") else "",
            "weight": 1.0,
        }
    ).set_index(keys)
    if audience:
        weights, watched = _weights(sheet, audience)
        bids["weight"] = weights.to_numpy()
        reading.append(watched)
    on_sale = card if is_replay else card[card.index.isin(reserves.index)]
    capacity = dict(zip(on_sale["slot"], on_sale["capacity"], strict=True))
    return Sale(cycle, _book(bids, card, reserves), capacity, source, reading)


def settle(bids: pd.DataFrame, reserves: pd.Series) -> pd.DataFrame:
    """Adds `floor` and `price`. A slot whose reserve is NaN sells nothing."""
    from nightmill.tasks.ads import auction

    bids = bids.assign(floor=(reserves * bids["seconds"] / 5).round(6))
    names = ("advertiser", "seconds", "amount", "floor", "weight")
    arrays, capacity = [bids[name].to_numpy() for name in names], bids["capacity"].to_numpy()
    prices = np.empty(len(bids))
    for rows in bids.groupby("slot").indices.values():
        advertisers, seconds, amounts, floors, weights = (array[rows] for array in arrays)
        prices[rows] = auction.settle(
            advertisers, seconds, amounts, floors, weights, capacity[rows[0]]
        )
    return bids.assign(price=prices)


def totals(bids: pd.DataFrame, capacity: float) -> dict[str, Any]:
    won = bids[bids["price"].notna()]
    rates = 5 * won["price"] / won["seconds"]
    return {
        "revenue": round(won["price"].sum(), 2),
        "fill_rate": won["seconds"].sum() / capacity if capacity else 0.0,
        "winners": len(won),
        "median_price_5s": round(rates.median(), 2) if len(won) else 0.0,
    }


def close_sale(sale: Sale, bids: pd.DataFrame) -> Settled:
    won = bids["price"].notna()
    causes = {
        "won": won,
        "the slot was not priced for this cycle": bids["floor"].isna(),
        "longer than the slot": bids["seconds"] > bids["capacity"],
        "below the reserve": (bids["amount"] < bids["floor"]) | (bids["amount"] == 0),
    }
    outbid = "outbid" if (bids["weight"] == 1).all() else "outbid, given audience match"
    reason = np.select(list(causes.values()), list(causes), outbid)
    bids = bids.assign(cycle=sale.cycle, won=won.astype(int), reason=reason)
    sold = bids[won].groupby("slot")[["seconds", "price"]].sum()
    slots = pd.DataFrame({"slot": list(sale.capacity), "capacity_s": list(sale.capacity.values())})
    slots = slots.join(sold.set_axis(["sold_s", "revenue"], axis=1).round(3), on="slot").fillna(0)
    lost = bids.loc[~won, [*_STORED[:4], "floor", "reason"]]
    awards = bids.loc[won, ["cycle", "slot", "advertiser", "seconds", "price"]]
    spent = awards.groupby("advertiser")["price"].sum().round(2)
    result = {"cycle": sale.cycle, "priced_by": sale.reserves, "bids": len(bids)}
    result |= totals(bids, sum(sale.capacity.values())) | {
        "repeated_bids": int(bids.duplicated(_STORED).sum()),
        "slots": slots.to_dict("records"),
        "top_advertisers": spent.nlargest(20).to_dict(),
        "awards": awards[:LISTED].drop(columns="cycle").to_dict("records"),
        "lost": lost["reason"].value_counts().to_dict(),
        "losing_bids": lost[:LISTED].astype(object).where(lost.notna(), None).to_dict("records"),
    }
    every = bids[["cycle", *_STORED, "floor", "won", "price", "reason"]]
    return Settled(result, artifacts().put_frame(awards), artifacts().put_frame(every))
