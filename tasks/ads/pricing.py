"""Evaluates a cycle's slots and gives each its reserve price."""

from typing import Any

import numpy as np
import pandas as pd

from nightmill import DataError, Reading, Sheet, artifacts, read, read_output
from nightmill import cells as cell_rules
from nightmill.tasks.ads import bids, columns, cycles, fuzzy, options, slots
from nightmill.tasks.ads.fuzzy import Floats
from nightmill.tasks.ads.records import FACTORS, GRADES, Audience, Priced, Rules


class _Elsewhere:
    """Factors that earlier jobs supply where the slots file lacks them."""

    def __init__(self, sheet: Sheet, cycle: str, audience: Audience | None) -> None:
        self._sheet, self._audience = sheet, audience
        self.auction = cycles.before(cycle, "slot_awards")
        self.bids = read_output("slot_bids", self.auction.job_id) if self.auction else None
        self.notes: list[str] = []
        self.reading: list[Reading] = []

    def __call__(self, factor: str, keys: pd.Index) -> Floats | None:
        if factor == "bidders":
            return self._bidders(keys)
        if factor == "purchase_desire" and self._audience:
            return self._desire(self._audience, keys)
        try:
            problem = f"Column '{self._sheet.column(factor)}' is blank."
        except DataError as error:
            problem = str(error)
        remedy = "give --audience" if factor == "purchase_desire" else "fill it in"
        raise DataError(
            f"{problem} To price without it, list the others with --factor; or {remedy}."
        )

    def _bidders(self, keys: pd.Index) -> Floats | None:
        if self.auction is None or self.bids is None:
            self.notes.append("bidders is left out: no such column, and no earlier auction.")
            return None
        self.notes.append(f"bidders comes from the auction of cycle {self.auction.partition}.")
        counts = (
            self.bids["advertiser"]
            .map(cell_rules.spelling)
            .groupby(self.bids["slot"].map(cell_rules.spelling))
            .nunique()
        )
        return np.asarray(counts.reindex(keys, fill_value=0), float)

    def _desire(self, audience: Audience, keys: pd.Index) -> Floats:
        from nightmill.tasks.ads.audience import matches

        matched, reading = matches(audience)
        desire = matched.mean(axis=1).reindex(keys)
        if desire.isna().all():
            raise DataError("The --audience table has no viewers for any of these slots.")
        self.notes.append("purchase_desire is the mean match score of each slot's viewers.")
        self.reading.append(reading)
        return np.asarray(desire, float)


def _weights(
    rules: Rules, factors: list[str], relation: dict[str, Floats], reading: list[Reading]
) -> tuple[Floats, dict[str, Any]]:
    """For the factors in `relation`, summing to 1; and how they were found."""
    how: dict[str, Any] = {"weighting": "equal"}
    found = dict.fromkeys(factors, 1.0)
    if rules.entropy:
        points = np.array([fuzzy.expected_grade(one) for one in relation.values()]).T
        return fuzzy.entropy_weights(points), {"weighting": "entropy"}
    if rules.ahp:
        sheet = read(rules.ahp, factors)
        found, consistency = slots.ahp_weights(sheet, factors)
        how = {"weighting": "AHP", "ahp": consistency}
        reading.append(sheet.reading)
    elif rules.weights:
        is_ordered = rules.factors or set(factors) <= set(FACTORS)
        if not is_ordered and "=" not in rules.weights[0]:
            raise DataError(f"Name each weight, as in --weight {factors[0]}=0.4, or give --factor.")
        found = slots.by_factor("--weight", options.weights(rules.weights, factors), factors)
        how = {"weighting": "given"}
    if lacking := [name for name in relation if name not in found]:
        raise DataError(f"--weight has none for '{lacking[0]}'. Give 0 to leave it out.")
    weights = np.array([found[name] for name in relation])
    if not weights.any():
        raise DataError("Every weight is 0. Give at least one factor a weight.")
    return weights / weights.sum(), how


def price(
    sheet: Sheet,
    card: Sheet,
    price_column: str,
    cycle: str,
    rules: Rules,
    audience: Audience | None,
) -> Priced:
    sheet = columns.of_cycle(sheet, cycle)
    factors, elsewhere = slots.factors_of(sheet, rules.factors), _Elsewhere(sheet, cycle, audience)
    found = slots.read_slots(sheet, factors, rules.levels, elsewhere)
    if not found.relation:
        raise DataError("There is no factor to price by. Name others with --factor.")
    reading = [sheet.reading, card.reading, *elsewhere.reading]
    weights, how = _weights(rules, factors, found.relation, reading)
    relation = np.stack(list(found.relation.values()), axis=1)
    b = fuzzy.compose(weights, relation, rules.operator)
    scores = b[:, 0] if rules.rank_by == "b1" else fuzzy.expected_grade(b)
    rank, reserve = fuzzy.rank_and_price(scores, columns.amounts(card, price_column))
    table = pd.DataFrame(
        {"cycle": cycle, "slot": found.names}
        | {f"b{grade + 1}": b[:, grade].round(9) for grade in range(5)}
        | {"grade": np.array(GRADES)[fuzzy.grade_of(b)], "rank": rank, "reserve": reserve}
    )

    last = cycles.before(cycle, "slot_prices")
    previous = bids.reserves_of(last) if last else pd.Series(dtype=float)
    shown = table.drop(columns="cycle").assign(score=scores.round(6), last_reserve=previous)
    shown["change"] = shown["reserve"] - shown["last_reserve"]
    shown["factors"] = _explanations(found, weights, relation)
    on_card = list(dict.fromkeys(columns.keys(card, "slot"))) if card.find("slot") else []
    in_day_order = [
        *(key for key in on_card if key in shown.index),
        *shown.index.difference(on_card),
    ]
    shown = shown.loc[in_day_order]
    result = how | {
        "cycle": cycle,
        "last_cycle": last and last.partition,
        "weights": dict(zip(found.relation, weights.tolist(), strict=True)),
        "operator": rules.operator,
        "rank_by": rules.rank_by,
        "slots": shown.astype(object).where(shown.notna(), None).to_dict("records"),
    }
    book = None
    if elsewhere.auction and elsewhere.bids is not None and on_card and card.find("capacity_s"):
        past = elsewhere.bids
        book = bids.rebooked(past, card, table["reserve"])
        result["replay"] = {
            "cycle": elsewhere.auction.partition,
            "revenue": float(past["price"].sum()),
        }
    rows = artifacts().put_frame(table.sort_values(["rank", "slot"], ignore_index=True))
    return Priced(result, rows, elsewhere.notes, book, reading)


def _explanations(found: slots.Slots, weights: Floats, relation: Floats) -> list[dict[str, Any]]:
    """`effect` is what the factor adds to the slot's weighted grade, against the average slot."""
    points, grades = fuzzy.expected_grade(relation), fuzzy.grade_of(relation)
    effects = (weights * (points - points.mean(axis=0))).round(4) + 0.0
    return [
        {
            name: {
                "value": float(found.values[name][slot]) if name in found.values else None,
                "grade": GRADES[grades[slot, at]],
                "effect": float(effects[slot, at]),
            }
            for at, name in enumerate(found.relation)
        }
        for slot in range(len(relation))
    ]
