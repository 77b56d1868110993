"""The step that reads a file of listings."""

from nightmill import Table, read, step
from nightmill.tasks.cars.inputs import preparing
from nightmill.tasks.cars.records import Listings


@step
def prepare(data: Table, target: str, ignore: list[str]) -> Listings:
    return preparing.prepare(read(data, most_rows=preparing.MAX_ROWS), target, ignore)
