"""Reads sealed bids and the rate card into a book. The frames are indexed by slot key."""

import pandas as pd

from nightmill import DataError, Output, Sheet, artifacts, cells, read_output
from nightmill.tasks.ads.inputs import columns
from nightmill.tasks.ads.records import Book

MAX_BIDS_A_SLOT = 2000
MAX_SECONDS = 86_400
STORED = ["slot", "advertiser", "seconds", "amount", "category", "weight"]
_BIDS_A_CHUNK = 1000  # enough work to outweigh a chunk's fixed cost


def by_slot(table: str, output: Output) -> pd.DataFrame:
    """What an earlier job wrote."""
    rows = read_output(table, output.job_id)
    return rows.set_index(rows["slot"].map(cells.spelling).to_numpy())


def read_card(sheet: Sheet) -> pd.DataFrame:
    capacity = columns.amounts(sheet, "capacity_s", 0, MAX_SECONDS)
    names = sheet.text("slot").to_numpy()
    return pd.DataFrame({"slot": names, "capacity": capacity}, columns.slot_keys(sheet))


def read_bids(sheet: Sheet, card: pd.DataFrame) -> pd.DataFrame:
    keys = columns.keys(sheet, "slot")
    columns.require_known(
        sheet, "slot", pd.Index(keys).isin(card.index), "on the rate card", card["slot"]
    )
    spelled = sheet.text("advertiser").groupby(columns.keys(sheet, "advertiser")).transform("min")
    bids = {
        "advertiser": spelled,
        "seconds": columns.amounts(sheet, "seconds", 0.001, MAX_SECONDS),
        "amount": columns.amounts(sheet, "amount"),
        "category": sheet.text("category") if sheet.find("category") else "",
        "weight": 1.0,
    }
    return pd.DataFrame(bids).set_index(keys)


def book(bids: pd.DataFrame, card: pd.DataFrame, reserves: pd.Series) -> Book:
    """Sorted, so that row order decides no tie."""
    bids = bids.assign(**card.assign(reserve=reserves).reindex(bids.index))
    bids = bids.reset_index(drop=True).sort_values(STORED)
    sizes = bids.groupby("slot", sort=False).size()
    if sizes.max() > MAX_BIDS_A_SLOT:
        raise DataError(f"Slot {sizes.idxmax()} has over {MAX_BIDS_A_SLOT:,} bids, the limit.")
    batches, start = [], 0
    for stop in sizes.cumsum().tolist():
        if stop - start >= _BIDS_A_CHUNK or stop == len(bids):
            batches.append((start, stop))
            start = stop
    return Book(artifacts().put_frame(bids), batches)
