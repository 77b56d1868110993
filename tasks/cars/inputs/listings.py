"""Works out what a file of listings holds: each column's role, repeats, and leaks of the price."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill import Hashes, Role, Sheet, record_hashes

Roles = list[tuple[str, Role]]


def roles_of(sheet: Sheet, left_out: Sequence[str]) -> Roles:
    """The columns worth learning from. The `reading` says why the others are not."""
    roles: Roles = []
    for name in sheet.columns:
        if name in left_out:
            continue
        role, variety = sheet.role(name), len(sheet.distinct(name)[1])
        if role == "empty" or variety == 1:
            sheet.reading.columns[name] = "unused: the same in every row"
        elif role == "id":
            sheet.reading.columns[name] = "unused: an id"
        else:
            sheet.reading.columns[name] = role
            roles.append((name, role))
    return roles


def identity_columns(sheet: Sheet, roles: Roles) -> Roles:
    """What tells one car from another.

    A car that is listed again may be in another city, at another price, and with optional cells
    filled in; its name, dates and measurements stay. Categories count only where those are too few.
    """

    def is_always_given(name: str, role: Role) -> bool:
        return bool(np.isnan(sheet.uncounted().quantities(name, role)).mean() < 0.01)

    lasting: Roles = [
        (name, role)
        for name, role in roles
        if role == "text" or (role != "category" and is_always_given(name, role))
    ]
    if lasting:
        cars = len(np.unique(record_hashes(sheet, lasting)))
        if cars >= 0.2 * len(np.unique(record_hashes(sheet, roles))):
            return lasting
    return roles


def derived_from_price(
    columns: dict[str, NDArray[np.float64]], price: NDArray[np.float64], same_model: Hashes | None
) -> list[str]:
    """Columns that give the price away, alone, with one other, or among cars of one name."""
    rows = slice(0, None, max(1, len(price) // 5000))
    frame, target = pd.DataFrame(columns).iloc[rows], pd.Series(price).iloc[rows]
    frame = frame.loc[:, frame.nunique() > 20]
    found = {name for name in frame if abs(frame[name].corr(target, "spearman")) > 0.995}

    def mostly(a: pd.Series, b: pd.Series) -> bool:
        known = a.notna() & b.notna() & (b != 0)
        return bool(known.sum() >= 20 and (abs(a - b) <= 0.003 * abs(b))[known].mean() > 0.7)

    for name in frame:
        # A saving against the new price, say. The new price itself varies less, and is fair.
        for other in frame.columns[frame.nunique() < frame[name].nunique()][:50]:
            given, base = frame[name], frame[other]
            sums = base - given, base + given, base * given, base * (1 - given)
            if any(mostly(guess, target) for guess in sums):
                found.add(name)
    if same_model is not None:
        order = np.argsort(same_model, kind="stable")
        is_pair = same_model[order][1:] == same_model[order][:-1]
        gap = pd.Series(np.abs(np.diff(price[order]))[is_pair])
        for name in frame:
            if mostly(pd.Series(np.abs(np.diff(columns[name][order]))[is_pair]), gap):
                found.add(name)
    return [name for name in columns if name in found]
