"""Faults on real processes, on SQLite with the embedded broker and on PostgreSQL with Redis."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

import own_jobs  # noqa: F401
from nightmill import JobFailed
from support import COMMAND, WITH_FAULTS, PostgreSQL, until

SQUARES = [0, 1, 4, 9]


@pytest.fixture
def drill(any_mill):
    any_mill.settings |= {"jobs": "own_jobs", "lease_seconds": 4, "concurrency": 1}
    any_mill.trace, any_mill.gate = any_mill.folder / "trace", any_mill.folder / "gate"
    any_mill.trace.touch()
    any_mill.runs = lambda: any_mill.trace.read_text().split()
    return any_mill


def gated(drill, **params):
    return drill.client().submit(
        "mine.naps", trace=str(drill.trace), gate=str(drill.gate), **params
    )


def ended(handle, seconds=120):
    """Waits without starting a temporary worker, which would hide a worker that is stuck."""
    until(lambda: handle.summary()["finished_at"], seconds, f"job {handle.id}")
    return handle


def squares(handle):
    return ended(handle).table("squares")["square"].tolist()


def running(handle):
    return until(lambda: [c for c in handle.chunks() if c["state"] == "running"])[0]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_long_chunk_runs_once_and_sigterm_hands_it_on_for_free(drill):
    handle, first = gated(drill, n=1), drill.start("worker")
    until(drill.runs)
    drill.start("worker")
    until(lambda: len(drill.client().workers()) == 2)
    time.sleep(6)  # past the lease, with an idle worker sweeping
    assert drill.runs() == ["0"]

    pid = running(handle)["pid"]
    first.terminate()
    assert first.wait(10) == 0
    assert is_gone(pid)
    drill.gate.touch()
    assert squares(handle) == [0]
    assert [(c["attempt"], c["failures"]) for c in handle.chunks()] == [(2, 0), (1, 0)]


@pytest.mark.parametrize("any_mill", ["embedded"], indirect=True)
def test_a_sigterm_in_the_middle_of_sending_an_event_still_stops_the_worker(drill):
    handle = gated(drill, n=1)
    worker = drill.start("worker", prefix=WITH_FAULTS, faults="terminated_while_sending")
    until(drill.runs)
    (drill.folder / "terminate").touch()
    assert worker.wait(20) == 0
    assert [(c["state"], c["failures"]) for c in handle.chunks()] == [("waiting", 0)]


def test_a_frozen_worker_wakes_too_late_to_commit(drill):
    handle, frozen = gated(drill, n=1), drill.start("worker")
    until(drill.runs)
    sleeper = running(handle)["worker"]
    with drill.client().store.db.write():  # not while it holds SQLite's write lock
        os.killpg(frozen.pid, signal.SIGSTOP)
    drill.gate.touch()
    rescuer = drill.start("worker")
    assert squares(handle) == [0]
    rescuer.terminate()
    rescuer.wait()
    os.killpg(frozen.pid, signal.SIGCONT)
    assert ended(drill.client().submit("mine.total")).result == {"total": 285}
    assert handle.chunks()[0]["worker"] != sleeper
    assert [line["message"] for line in handle.logs()].count("slept 0") == 1


def test_crashing_hanging_and_cancelled_steps_stop_while_other_jobs_go_on(drill):
    client, trace = drill.client(), str(drill.folder / "trouble")
    never = client.submit("mine.naps", trace=str(drill.trace)).cancel()  # while no worker is alive
    dying = client.submit("mine.trouble", how="die", trace=trace)
    hanging = client.submit("mine.trouble", how="hang", times=1, trace=trace)
    worker = drill.start("worker", concurrency=2)
    assert "after 3 attempts: Its process died" in ended(dying).error
    assert ended(hanging).result == 2
    assert "time limit of 3 s" in str(hanging.logs())
    assert (never.state, drill.runs()) == ("cancelled", [])

    cancelled = gated(drill, n=1)
    until(drill.runs)
    pid = psutil.Process(running(cancelled)["pid"]).children(recursive=True)[-1].pid
    drill.run("cancel", cancelled.id)
    until(lambda: is_gone(pid), 20)
    for idle in psutil.Process(worker.pid).children():
        with suppress(psutil.NoSuchProcess):
            idle.kill()
    drill.gate.touch()
    assert squares(cancelled.retry()) == [0]


@pytest.mark.parametrize("fault", ["die_before_commit,die_before_send", "deliver_twice"])
def test_a_death_around_the_commit_or_a_double_message_changes_nothing(drill, fault):
    drill.start("worker", prefix=WITH_FAULTS, concurrency=2, faults=fault)
    handle = drill.client().submit("mine.naps", trace=str(drill.trace))
    assert squares(handle) == SQUARES
    assert len(drill.runs()) == 4 + fault.count("before_commit")
    assert {path.name for path in drill.folder.glob("d*_*")} == set(fault.split(","))


def test_a_small_job_does_not_wait_for_a_large_one_and_gc_disturbs_neither(drill):
    client = drill.client()
    large = client.submit("mine.naps", n=10_000, seconds=0.2)
    drill.start("worker")
    until(lambda: large.summary()["chunks_done"])
    small = client.submit("mine.total", n=1)
    before = large.summary()["chunks_done"]
    (chunk,) = ended(small).chunks()
    overtakers = [c for c in large.chunks(100) if (c["started_at"] or 9e9) < chunk["started_at"]]
    assert len(overtakers) <= before + 2

    during = client.submit("mine.naps")
    assert drill.json("gc", "--days", "0")["chunks"] >= 1
    assert squares(during) == SQUARES
    assert large.state == "running"


@pytest.mark.parametrize(("chunks", "fewest", "most"), [(1, 2, 3), (9, 6, 6)])
def test_a_temporary_worker_starts_only_the_processes_that_its_job_can_use(
    drill, chunks, fewest, most
):
    handle = gated(drill, n=chunks)
    command = drill.start("watch", handle.id, concurrency=6)
    until(lambda: len(drill.runs()) == min(chunks, 6))
    (worker,) = psutil.Process(command.pid).children()
    assert fewest <= len(worker.children()) <= most
    drill.gate.touch()
    assert squares(handle) == [n * n for n in range(chunks)]
    assert len(drill.runs()) == chunks


def test_a_step_waits_for_a_worker_of_its_queue(drill):
    handle = drill.client().submit("mine.naps", on="gpu")
    drill.start("worker")
    until(handle.chunks)
    assert "No live worker serves the queue 'gpu'" in drill.run("show", handle.id).stdout
    drill.start("worker", "--queue", "gpu")
    assert squares(handle) == SQUARES
    assert len({chunk["worker"] for chunk in handle.chunks()}) == 2


def test_workers_outlive_an_empty_redis_and_a_postgresql_restart(mill, redis, postgresql):
    server = PostgreSQL()  # its own, since other tests share the fixture's
    try:
        mill.settings |= {"database_url": server.new_database(), "broker_url": redis.url}
        mill.settings |= {"jobs": "own_jobs", "concurrency": 1, "lease_seconds": 6}
        trace, gate = mill.folder / "trace", mill.folder / "gate"
        worker = mill.start("worker")
        until(mill.client().workers)
        redis.stop()
        job_id = mill.json("submit", "mine.naps", "--trace", trace, "--gate", gate)["id"]
        time.sleep(7)
        assert mill.client().workers()  # it keeps renewing while it cannot send
        redis.start()
        until(trace.exists)
        server.stop()
        gate.touch()
        until(lambda: worker.log.read_text().count("The database failed") > 2)
        server.start()
        assert squares(mill.client().job(job_id)) == SQUARES
        assert trace.read_text().split() == ["0", "1", "2", "3"]
        assert worker.poll() is None
    finally:
        mill.close()
        server.remove()


def test_a_full_artifact_disk_fails_clearly_and_retry_works_afterwards(any_client, monkeypatch):
    def no_space(_):
        raise OSError(28, "No space left on device")

    handle = any_client.submit("mine.naps")
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", no_space)
        with pytest.raises(JobFailed, match=r"Cannot write to the artifact store.*No space left"):
            handle.wait()
    assert not list((any_client.store.settings.home / "artifacts").glob("*/*"))
    assert handle.retry().wait().table("squares")["square"].tolist() == SQUARES


def test_a_worker_without_the_job_module_says_so_and_another_takes_over(drill):
    handle = drill.client().submit("mine.total")
    ignorant = drill.start("worker", jobs="")
    until(lambda: "NIGHTMILL_JOBS" in str(handle.logs()))
    ignorant.terminate()
    ignorant.wait()
    assert handle.wait().result == {"total": 285}


def test_twenty_processes_submit_at_once_to_a_new_home(mill):
    command = [COMMAND, "submit", "mine.total"]
    options = {"env": mill.environment(jobs="own_jobs"), "text": True, "stdout": -1, "stderr": -1}
    submitters = [subprocess.Popen(command, **options) for _ in range(20)]
    said = [submitter.communicate() for submitter in submitters]
    assert [submitter.returncode for submitter in submitters] == [0] * 20, said
    assert {job["id"] for job in mill.json("jobs")} == {out.strip() for out, _ in said}


def test_sigkill_and_a_wiped_broker_in_mid_training_change_no_price(any_mill, request):
    from nightmill.tasks.cars import demo

    (_, training), (_, pricing) = demo.jobs(any_mill.folder)
    training |= {"method": "ga-bp", "generations": 400, "population": 400, "goal": 0}
    any_mill.settings["lease_seconds"] = 4
    client = any_mill.client()
    handle, doomed = (
        client.submit("cars.train", **training),
        any_mill.start("worker", concurrency=2),
    )
    until(lambda: handle.summary()["chunks_done"] >= 6, 180)
    any_mill.kill(doomed)
    interrupted = {chunk["id"] for chunk in handle.chunks() if chunk["state"] == "running"}
    assert handle.state == "running"
    if "broker_url" in any_mill.settings:
        redis = request.getfixturevalue("redis")
        redis.stop()
        redis.start()
    any_mill.start("worker", concurrency=1)
    assert ended(handle).state == "succeeded"
    assert {chunk["id"] for chunk in handle.chunks() if chunk["attempt"] > 1} == interrupted

    calm = any_mill.client(inline=True, home=any_mill.folder / "calm", database_url="")
    calm.submit("cars.train", **training).wait()
    ours, theirs = (
        ended(client.submit("cars.predict", **pricing)),
        calm.submit("cars.predict", **pricing).wait(),
    )
    columns = ["record_id", "price", "low", "high"]
    assert ours.table("car_prices")[columns].equals(theirs.table("car_prices")[columns])
