"""The compose file, packages, S3 and several hosts."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import httpx
import psycopg
import pytest

from nightmill import Client
from nightmill.tasks.cars import demo
from support import COMMAND, ROOT, S3, Redis, free_port, tool, until

SECRETS = {"POSTGRES_PASSWORD": "pg-pass", "REDIS_PASSWORD": "redis-pass", "NIGHTMILL_TOKEN": "tok"}


def compose_config(**variables):
    if not tool("docker-compose"):
        pytest.skip("docker-compose is not installed")
    command = [tool("docker-compose"), "--env-file", os.devnull, "--profile", "gpu", "config"]
    return subprocess.run(
        [*command, "--format", "json"], cwd=ROOT, env=variables, capture_output=True
    )


def test_the_compose_file_has_no_built_in_password_and_publishes_only_web_and_flower():
    assert b"set it in .env" in compose_config().stderr
    services = json.loads(compose_config(**SECRETS).stdout)["services"]
    published = {
        name: one["ports"][0]["host_ip"] for name, one in services.items() if "ports" in one
    }
    assert published == {"web": "127.0.0.1", "flower": "127.0.0.1"}
    assert {name for name, one in services.items() if "healthcheck" not in one} == {"migrate"}


def test_the_compose_services_work_together_as_local_processes(mill, postgresql, redis):
    services = json.loads(compose_config(**SECRETS).stdout)["services"]
    database = services["postgres"]["environment"]
    with psycopg.connect(postgresql.new_database(), autocommit=True) as server:
        server.execute("CREATE ROLE {POSTGRES_USER} LOGIN".format(**database))
        server.execute("CREATE DATABASE {POSTGRES_DB} OWNER {POSTGRES_USER}".format(**database))
    broker, web = Redis(*services["redis"]["command"][1:]), free_port()
    local = {
        "postgres:5432": f"127.0.0.1:{postgresql.port}",
        "redis:6379": f"127.0.0.1:{broker.port}",
        "0.0.0.0": "127.0.0.1",
        "8000": str(web),
        "5555": str(free_port()),
        "/artifacts": str(mill.folder / "artifacts"),
        "/config": str(mill.folder / "config"),
    }

    def here(text):
        return re.sub("|".join(map(re.escape, local)), lambda match: local[match[0]], text)

    def launch(name, words):
        variables = {key: here(value) for key, value in services[name]["environment"].items()}
        variables |= {"HOME": str(mill.folder / name), "PATH": str(Path(COMMAND).parent)}
        mill.processes.append(
            subprocess.Popen(map(here, words), env=variables, start_new_session=True)
        )
        return mill.processes[-1]

    try:
        assert launch("migrate", services["migrate"]["command"]).wait() == 0
        assert launch("beat", services["beat"]["healthcheck"]["test"][1:]).wait() == 1
        for name in (running := ("worker", "beat", "flower", "web")):
            launch(name, services[name]["command"])
        for name in running:
            until(
                lambda n=name: launch(n, services[n]["healthcheck"]["test"][1:]).wait() == 0,
                what=name,
            )
        api = httpx.Client(
            base_url=f"http://127.0.0.1:{web}", headers={"Authorization": "Bearer tok"}
        )
        form = {"job": "cars.train", "target": "售价", "method": "linear"}
        job = api.post("/api/jobs", data=form, files={"data": demo.listings(200).to_csv()}).json()
        until(lambda: api.get(f"/api/jobs/{job['id']}").json()["finished_at"])
        assert api.get("/api/models").json()[0]["champion"]
    finally:
        mill.close()
        broker.stop()


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_trains_beside_an_unrelated_tasks_module(mill, way):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    clone, venv = mill.folder / "clone", mill.folder / "venv"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", venv / "bin" / "python"]
    options, source = ["--no-deps", "--no-build-isolation", "--no-index"], f"git+file://{clone}"
    # It borrows the libraries, but a plain path runs none of their editable hooks.
    (site,) = venv.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    if way == "wheel":
        subprocess.run([*pip, "wheel", *options, "--wheel-dir", mill.folder, clone], check=True)
        (source,) = mill.folder.glob("*.whl")
        folders = ["nightmill", "scheduler", "storage", "tasks", "workers"]
        tracked = subprocess.check_output(
            ["git", "ls-files", *folders], cwd=clone, text=True
        ).split()
        files = {path.removeprefix("nightmill/") for path in tracked} - set(folders)
        shipped = zipfile.ZipFile(source).namelist()
        assert {n.removeprefix("nightmill/") for n in shipped if "dist-info" not in n} == files
    subprocess.run([*pip, "install", *options, "--ignore-installed", source], check=True)
    shutil.rmtree(clone)

    (mill.folder / "tasks.py").write_text("raise SystemExit('the wrong tasks')")
    demo.listings(200).to_csv(mill.folder / "cars.csv")
    where = [venv / "bin" / "python", "-c", "import nightmill.tasks as t; print(t.__file__)"]
    assert subprocess.check_output(where, cwd=mill.folder, text=True).startswith(str(site))
    run = ["run", "cars.train", "--data", "cars.csv", "--target", "售价", "--method", "ga-bp"]
    variables = mill.environment(concurrency=1) | {"PYTHONPATH": str(mill.folder)}
    subprocess.run([venv / "bin" / "nightmill", *run], cwd=mill.folder, env=variables, check=True)


def test_three_hosts_share_only_redis_postgresql_and_s3_and_survive_a_cut(
    tmp_path, postgresql, redis
):
    if not S3.program or not shutil.which("ip"):
        pytest.skip("rclone or iproute2 is not installed")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("network namespaces need root")
    script = ["unshare", "--net", sys.executable, ROOT / "tests" / "three_hosts.py", tmp_path]
    subprocess.run(script, check=True, timeout=400)


def test_a_read_only_install_keeps_compiled_code_in_the_home(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "access", lambda _, mode: mode != os.W_OK)
    Client(home=tmp_path)
    assert os.environ["NUMBA_CACHE_DIR"] == str(tmp_path / "numba")
