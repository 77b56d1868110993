"""The memory of a worker that trains on ten million generated rows."""

import time
from contextlib import suppress

import psutil
import pyarrow as pa
import pyarrow.csv

from benchmarks.ctr import generated_log
from benchmarks.harness import Row, scratch_mill

MILLIONS = 10


def trained(mill, worker, path, model):
    started, peak = time.monotonic(), 0
    options = {"label": "click", "model": model, "name": model, "trials": 1}
    job = mill.client().submit("ctr.train", data=path, **options)
    while job.state in ("queued", "running"):
        with suppress(psutil.NoSuchProcess):
            peak = max([peak, *(p.memory_info().rss for p in worker.children(recursive=True))])
        time.sleep(0.05)
    seconds, result = time.monotonic() - started, job.wait().result
    assert result["training_rows"] + result["validation_rows"] == MILLIONS * 1_000_000
    ours = f"{peak / 2**30:.2f} GB, {seconds:.0f} s, AUC {result['auc']:.3f}"
    title = f"CTR {model}, ten million generated rows, a worker process's peak memory"
    return Row(title, ours, "", "1 GB", peak <= 2**30)


def measure():
    with scratch_mill() as mill:
        with (path := mill.folder / "generated.csv").open("wb") as out:
            for part in range(MILLIONS):
                rows = pa.Table.from_pandas(generated_log(1_000_000, part))
                pyarrow.csv.write_csv(rows, out, pyarrow.csv.WriteOptions(include_header=not part))
        worker = psutil.Process(mill.start("worker").pid)
        for model in ("fm", "gbdt-rates"):
            yield trained(mill, worker, path, model)
