"""How well each slot's viewers match each ad category, from `ad_matches` and who watches when."""

import numpy as np
import pandas as pd
from scipy import sparse

from nightmill import DataError, Reading, earlier_outputs, read, read_output, this_job
from nightmill.tasks.ads import columns
from nightmill.tasks.ads.records import Audience

_ROWS_AT_ONCE = 300_000


def matches(audience: Audience) -> tuple[pd.DataFrame, Reading]:
    """(slot, category): the mean score of the slot's households, by their `weight` if given."""
    latest = next(iter(earlier_outputs("ad_matches")), None)
    if latest is None:
        raise DataError(f"--audience needs ads.match to have run under '{this_job().name}'.")
    sheet = read(audience.table)
    weight = sheet.find("weight")
    others = [name for name in sheet.columns if name not in (sheet.column("slot"), weight)]
    id_column = audience.id or sheet.find("record_id") or (others[0] if len(others) == 1 else None)
    if id_column is None:
        raise DataError("Name the --audience table's column of household ids with --audience-id.")
    slot_codes, slots = pd.factorize(columns.keys(sheet, "slot"), sort=True)
    columns.within_limit(len(slots))
    home_codes, homes = pd.factorize(sheet.record_ids(id_column))
    weights = columns.amounts(sheet, weight) if weight else np.ones(len(sheet))
    watching = sparse.csr_array((weights, (home_codes, slot_codes)))

    totals: dict[str, np.ndarray] = {}  # by category: (sum of scores or of weights, slot)
    is_matched = np.zeros(len(homes), bool)
    for offset in range(0, latest.rows, _ROWS_AT_ONCE):
        page = read_output("ad_matches", latest.job_id, offset, _ROWS_AT_ONCE)
        page = page.assign(home=homes.get_indexer(page["record_id"])).query("home >= 0")
        is_matched[page["home"]] = True
        for category, rows in page.groupby("category"):
            both = np.array([rows["score"], np.ones(len(rows))]) @ watching[rows["home"].to_numpy()]
            totals[category] = totals.get(category, 0) + both
    if not is_matched.any():
        problem = (
            "and the other ids are not in the latest ad_matches. Give ads.match the same --id."
        )
        raise sheet.error(0, id_column, problem)
    sheet.drop(~is_matched[home_codes], "the household is not in ad_matches")
    means = {name: pd.Series(sums[0], slots) / sums[1] for name, sums in totals.items()}
    return pd.DataFrame(means).round(9), sheet.reading
