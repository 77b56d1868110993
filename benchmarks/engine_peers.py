"""The engine's peers: `celery -A` loads this module, and Prefect's Python runs it."""

import os
import sys

if __name__ == "__main__":
    from prefect import flow, task

    @task
    def prefect_square(n):
        return n * n

    @flow
    def total(n):
        return sum(future.result() for future in prefect_square.map(range(n)))

    assert total(int(sys.argv[1])) == sum(n * n for n in range(int(sys.argv[1])))
else:
    from celery import Celery

    app = Celery(broker=os.environ["PEER_REDIS"], backend=os.environ["PEER_REDIS"])
    app.conf.worker_send_task_events = True  # as ours does, for Flower, and in batches
    app.conf.worker_consumer = "nightmill.workers.worker:BatchingConsumer"

    @app.task
    def square(n):
        return n * n

    @app.task
    def add_square(so_far, n):
        return so_far + n * n

    @app.task
    def add_up(values):
        return sum(values)
