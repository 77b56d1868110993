"""Steps that do what training scripts do, right and wrong."""

import ctypes
import logging
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from nightmill import StepFailed, gather, job, load_checkpoint, log, metric, save_checkpoint, step

HELD = []
WRITER = """import os, sys, time
os.setsid()
while True:
    print(os.getpid(), file=open(sys.argv[1], "a")); time.sleep(0.05)"""


def noisy_square(n):
    log(f"part {n}")
    return n * n


@step(retries=0)
def in_parallel(how: str) -> int:
    if how == "joblib":
        from joblib import Parallel, delayed

        return len(set(Parallel(2)(delayed(os.getpid)() for _ in range(8))) & {os.getpid()})
    pools = {
        "fork": multiprocessing.Pool,
        "futures": ProcessPoolExecutor,
        "threads": ThreadPoolExecutor,
        "spawn": multiprocessing.get_context("spawn").Pool,
    }
    with pools[how](2) as pool:
        return sum(pool.map(noisy_square, range(5)))


@job("script.parallel")
async def parallel(how: list[str]) -> list[int]:
    return [await in_parallel(one) for one in how]


def end_badly(how):
    if how == "hang":
        time.sleep(60)
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "segfault":
        ctypes.string_at(0)
    if how == "raise":
        raise ValueError("bad byte \0 \udc80")


@step(retries=0, time_limit=2)
def talk(end: str) -> None:
    print("printed")
    print("to stderr", file=sys.stderr)
    logging.getLogger("team").info("logged")
    log("noted")
    metric("loss", 0, 1.5)
    print("10%\r50%", end="", flush=True)
    end_badly(end)


@job("script.talk")
async def talking(end: str = "") -> None:
    await talk(end)


@step
def flood(lines: int, gate: str) -> None:
    warnings.warn("warned", stacklevel=1)
    subprocess.run(["echo", "from a child"], check=True)
    metric("loss", 0, 1.5)
    while not Path(gate).exists():
        time.sleep(0.02)
    for line in range(lines):
        print(line)


@job("script.flood")
async def flooding(lines: int, gate: str) -> None:
    await flood(lines, gate)


@step(retries=0, time_limit=2)
def trial(number: int, end: str) -> float:
    for epoch in range(3):
        metric("loss", epoch, number + epoch)
    end_badly(end)
    return number / 10


@job("script.sweep")
async def sweep(ends: list[str]) -> list[float | str]:
    async def guarded(number, end):
        try:
            return await trial(number, end)
        except StepFailed as failure:
            return str(failure)

    return await gather(guarded(number, end) for number, end in enumerate(ends))


def writer(**options):
    @step(**options)
    def write_for_ever(out: str) -> None:
        subprocess.run([sys.executable, "-c", WRITER, out], check=False)

    return write_for_ever


briefly, for_long = writer(retries=1, time_limit=1), writer()


@job("script.child")
async def child(out: str, limit: bool = False) -> None:
    await (briefly if limit else for_long)(out)


@step
def make_a_mess() -> None:
    HELD.append(b"x")
    os.environ["OMP_NUM_THREADS"] = "7"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)


def surroundings() -> list[object]:
    return [os.getcwd(), len(HELD), os.environ["OMP_NUM_THREADS"]]


look, look_with_two = step(surroundings), step(threads=2)(surroundings)


@job("script.mess")
async def mess() -> None:
    await make_a_mess()


@job("script.look")
async def looking() -> list[object]:
    return [await look(), await look_with_two()]


def occupy(number: int) -> tuple[float, float]:
    started = time.time()
    time.sleep(0.2)
    return started, time.time()


SIZES = {
    "plain": step(occupy),
    "wide": step(threads=2)(occupy),
    "heavy": step(memory="600 MB")(occupy),
    "huge": step(memory="2 GB")(occupy),
}


@job("script.sizes")
async def sizes(wanted: list[str]) -> list[tuple[float, float]]:
    return await gather(SIZES[size](number) for number, size in enumerate(wanted))


@step
def long_training(gate: str) -> list[int]:
    epochs = load_checkpoint() or []
    save_checkpoint([*epochs, len(epochs)])
    log("saved")
    while not Path(gate).exists():
        time.sleep(0.02)
    return load_checkpoint()


@job("script.resume")
async def resume(gate: str) -> list[int]:
    return await long_training(gate)


def draw() -> float:
    return random.random()


own_draw, shared_draw = step(draw), step(shared=True)(draw)


@job("script.draws")
async def draws() -> list[int]:
    async def in_turn():
        return [await own_draw() for _ in range(3)]

    first, second = await gather(in_turn(), in_turn())
    own = [*await gather(own_draw() for _ in range(3)), *first, *second]
    return [len(set(own)), len(set(await gather(shared_draw() for _ in range(3))))]


def clocked():
    return time.time() > 0
