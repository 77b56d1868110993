"""What each release stored still opens. Run this file to save the current format's fixture."""

import shutil
import sqlite3
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from nightmill import Client
from nightmill.storage import cleanup, schema

FORMATS = Path(__file__).with_name("formats")
STAMP = ["job_id", "name", "as_of"]


def test_the_migrations_give_the_schema(any_client):
    with any_client.store.db.read() as session:
        options = {"version_table": "nightmill_version", "compare_server_default": session.is_sqlite}
        assert compare_metadata(MigrationContext.configure(session.connection, opts=options), schema.metadata) == []
        for name, table in schema.metadata.tables.items():
            if table.info.get("result"):
                assert session.all(f"SELECT {', '.join(table.columns.keys())} FROM latest_{name}") == []


@pytest.mark.parametrize("saved", sorted(FORMATS.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_saved_home_opens_and_its_models_predict_as_they_did(saved, tmp_path):
    with tarfile.open(saved) as archive:
        archive.extractall(tmp_path, filter="data")
    client = Client(home=tmp_path, inline=True)
    assert {model["family"] for model in client.models.list()} >= {"cars", "ads", "ctr", "films"}
    for kind, params, table in predictions(tmp_path / "data"):
        (old,) = (client.job(job["id"]) for job in client.jobs(job=kind, state="succeeded", limit=1))
        assert old.report()["answer"]
        new = client.submit(kind, **params).wait()
        before, now = (handle.table(table).drop(columns=STAMP) for handle in (old, new))
        if kind == "films.similar":  # close neighbours may change places on another CPU
            before, now = before[["film_id", "score"]], now[["film_id", "score"]]
        pd.testing.assert_frame_equal(before, now, rtol=1e-2, atol=1e-2)
    (queued,) = client.jobs(state="queued")
    assert len(client.job(queued["id"]).wait().table("borrowing_forecasts"))


def predictions(data):
    films = {"data": data / "generated_films.csv", "id": "编号", "text": "简介", "encoder": "seq2seq"}
    return [
        ("cars.predict", {"data": data / "generated_stock.csv"}, "car_prices"),
        ("ads.match", {"data": data / "generated_households.csv"}, "ad_matches"),
        ("ctr.predict", {"data": data / "generated_requests.csv"}, "ctr_predictions"),
        ("films.similar", films, "film_neighbours"),
    ]
