"""A family of one's own: which customers will leave? Name this module in NIGHTMILL_JOBS.

The first part trains, predicts and serves a model. The rest is optional.
"""

from typing import Annotated

import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import nightmill as nm


def features(sheet: nm.Sheet, roles: dict[str, str]) -> pd.DataFrame:
    return pd.get_dummies(sheet.frame(roles)).astype(float)


@nm.step
def fit(data: nm.Table, target: str) -> nm.NewModel:
    sheet = nm.read(data)
    roles = {name: sheet.role(name) for name in sheet.columns if name != sheet.column(target)}
    roles = {name: role for name, role in roles.items() if role in ("number", "category")}
    split = nm.HoldOut(sheet, target, list(roles))
    roles = {name: roles[name] for name in split.columns}  # none that gives the target away
    x = features(split.training, roles)
    means, spreads = x.mean(), x.std().replace(0, 1)
    fitted = LogisticRegression().fit(
        ((x - means) / spreads).fillna(0), split.training.yes_no(target)
    )
    weights = pd.DataFrame({"mean": means, "weight": fitted.coef_[0] / spreads})
    payload = {"roles": roles, "weights": weights, "bias": fitted.intercept_[0]}
    return split.enter(
        "churn",
        payload,
        "Log loss",
        lambda rows, scores: log_loss(rows.yes_no(target), scores["risk"], labels=[0, 1]),
    )


@nm.scorer("churn")
def load(model: nm.Model):
    roles, weights, bias = (model.payload[key] for key in ("roles", "weights", "bias"))

    def score(sheet: nm.Sheet) -> nm.Scores:
        x = features(sheet, roles).reindex(columns=weights.index, fill_value=0)
        return {"risk": expit((x - weights["mean"]).fillna(0) @ weights["weight"] + bias)}

    return score


@nm.job("churn.train")
async def train(
    data: nm.Table, target: Annotated[str, nm.ColumnOf(), nm.about("Who left: yes or no")]
) -> nm.Outcome:
    """Learn who leaves."""
    return nm.Outcome(model=await fit(data, target))


@nm.job("churn.predict", check=nm.needs_model("churn"))
async def predict(data: nm.Table, id: nm.RecordId = None) -> nm.Outcome:
    """Give each customer's risk of leaving."""
    return (await nm.predict_table("churn", data, id)).outcome("churn_risks")


# A weekly list of whom to call, from the newest predictions.


@nm.step
def count_regions(data: nm.Table) -> pd.Series:
    counts = (batch.text("region").value_counts() for batch in nm.read_batches(data, 50_000))
    return pd.concat(counts).groupby(level=0).sum()


@nm.step
def riskiest(calls: int) -> tuple[pd.DataFrame, nm.Artifact, int]:
    chosen = nm.latest_table("churn_risks").nlargest(calls, "risk")[["record_id", "risk"]]
    entries = [[customer, [[risk]]] for customer, risk in chosen.itertuples(index=False)]
    version = nm.latest_result("churn.predict")["model_used"]["version"]
    return chosen, nm.artifacts().put_json(entries), version


def check_week(given) -> None:
    if not given.week.startswith("W"):
        raise nm.DataError("Write --week as W01 to W53.")


@nm.job("churn.calls", check=check_week)
async def calls(
    data: Annotated[nm.Table, nm.Needs("region"), nm.about("All customers")],
    week: str,
    count: Annotated[int, nm.about("Customers to call", ge=1)] = 20,
) -> nm.Outcome:
    """List whom to call this week."""
    regions, (chosen, entries, version) = await nm.gather(count_regions(data), riskiest(count))
    bars = nm.Series("customers", list(regions.index), regions.tolist(), "bars")
    report = nm.Report(
        [f"Call {nm.counted(len(chosen), 'customer')}, by model version {version}."],
        [nm.Chart("Customers by region", [bars]), nm.Lookup("Find a customer", ["risk"], entries)],
    )
    rows = nm.Rows(chosen.assign(week=week), partition_by="week", partition=week)
    return nm.Outcome({"list": entries}, {"churn_calls": rows}, report=report)
