"""What each release stored still opens. `python tests/test_formats.py N` saves format N."""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from nightmill import Client
from nightmill.demo import family_jobs
from nightmill.storage import cleanup, schema
from nightmill.storage.database import sqlalchemy_url
from nightmill.tasks.catalogue import FAMILIES

FORMATS = Path(__file__).with_name("formats")
STAMP = ["job_id", "name", "as_of"]


def test_the_migrations_give_the_schema(any_client):
    url = sqlalchemy_url(any_client.store.settings.database_url)
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        options = {"version_table": "nightmill_version", "compare_server_default": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []
        for name, table in schema.metadata.tables.items():
            if table.info.get("result"):
                view = sa.inspect(connection).get_columns(f"latest_{name}")
                assert [column["name"] for column in view] == table.columns.keys()


@pytest.mark.parametrize("saved", sorted(FORMATS.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_saved_home_opens_and_its_models_predict_as_they_did(saved, tmp_path):
    with tarfile.open(saved) as archive:
        archive.extractall(tmp_path, filter="data")
    client = Client(home=tmp_path, inline=True)
    assert {model["family"] for model in client.models.list()} >= {"cars", "ads", "ctr", "films"}
    for kind, params, table in predictions(tmp_path / "data"):
        (old,) = (
            client.job(job["id"]) for job in client.jobs(job=kind, state="succeeded", limit=1)
        )
        assert old.report()["answer"]
        new = client.submit(kind, **params).wait()
        before, now = (handle.table(table).drop(columns=STAMP) for handle in (old, new))
        if kind == "films.similar":  # close neighbours may change places on another CPU
            before, now = before[["film_id", "score"]], now[["film_id", "score"]]
        pd.testing.assert_frame_equal(before, now, rtol=1e-2, atol=1e-2)
    (queued,) = client.jobs(state="queued")
    assert len(client.job(queued["id"]).wait().table("borrowing_forecasts"))


def predictions(data):
    films = {
        "data": data / "generated_films.csv",
        "id": "编号",
        "text": "简介",
        "encoder": "seq2seq",
    }
    return [
        ("cars.predict", {"data": data / "generated_stock.csv"}, "car_prices"),
        ("ads.match", {"data": data / "generated_households.csv"}, "ad_matches"),
        ("ctr.predict", {"data": data / "generated_requests.csv"}, "ctr_predictions"),
        ("films.similar", films, "film_neighbours"),
    ]


def save(home, out):
    """A small home with a model of each family that has one, all from generated data."""
    client, data = Client(home=home, inline=True), home / "data"
    plans = {kind: params for family in FAMILIES for kind, params in family_jobs(family, data)}
    for path in data.glob("*.csv"):
        rows = 2000 if "impressions" in path.name else 600 if "loans" in path.name else 100
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[: rows + 1]))
    small = {"ctr.train": {"trials": 4}, "films.summariser": {"hidden": 16, "epochs": 20}}
    for kind in ("cars.train", "ads.train", "ctr.train", "films.summariser"):
        client.submit(kind, **plans[kind] | small.get(kind, {})).wait()
    for kind, params, _ in predictions(data):
        client.submit(kind, **params).wait()
    client.submit(
        "borrowing.forecast",
        data=pd.DataFrame({"month": ["2024-01", "2024-02", "2024-03"], "loans": [5, 7, 6]}),
    )
    for path in home.glob("artifacts/*/*"):
        os.utime(path, (0, 0))
    cleanup.collect(client.store, days=0)
    with client.store.db.write(one_statement=True) as session:
        session.run("VACUUM")
    client.store.db.close()
    with tarfile.open(out, "w:xz") as archive:
        for path in [
            home / "nightmill.db",
            home / "artifacts",
            *(p["data"] for _, p, _ in predictions(data)),
        ]:
            archive.add(path, path.relative_to(home))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder), FORMATS / f"generated-format-{sys.argv[1]}.tar.xz")
