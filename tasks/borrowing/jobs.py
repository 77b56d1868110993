"""Library borrowing forecasts."""

from collections.abc import Sequence
from typing import Annotated, Any

from nightmill import ColumnOf, DataError, Ignore, Outcome, Seed, Table, about, job
from nightmill.tasks.borrowing.inputs.callnumbers import Scheme
from nightmill.tasks.borrowing.maths.periods import Calendar
from nightmill.tasks.borrowing.records import Columns


def _calendar(closed: Sequence[int], starts: Sequence[int]) -> Calendar:
    if not all(1 <= month <= 12 for month in (*closed, *starts)):
        raise DataError("--closed-month and --semester-start take months from 1 to 12.")
    if len(starts) == 1:
        starts = (starts[0], (starts[0] + 5) % 12 + 1)
    if len(starts) != 2 or starts[0] == starts[1]:
        raise DataError("Give --semester-start twice, with two different months.")
    calendar = Calendar(tuple(sorted(set(closed))), (starts[0], starts[1]))
    if len({calendar.semester(month)[-1] for month in filter(calendar.is_open, range(12))}) < 2:
        raise DataError("--closed-month leaves a semester with no open month.")
    return calendar


def _check(params: Any) -> None:
    _calendar(params.closed_month, params.semester_start)
    if isinstance(params.book_price, float) and params.book_price < 0.01:
        raise DataError("--book-price must be at least 0.01.")
    if params.book_price and not params.budget:
        raise DataError("A book's price is for the purchase plan. Give --budget too.")


@job("borrowing.forecast", check=_check)
async def forecast(
    data: Annotated[Table, about("Loan records, counts by month, or a column a month")],
    series: Annotated[str | None, ColumnOf(), about("Column of classes or call numbers")] = None,
    date: Annotated[str | None, ColumnOf(), about("Column of loan dates or months")] = None,
    count: Annotated[str | None, ColumnOf(), about("Column of loans, if a row is not one")] = None,
    year: Annotated[str | None, ColumnOf(), about("Column of years, if apart from months")] = None,
    ignore: Ignore = (),
    horizon: Annotated[int, about("Open months to forecast", ge=1, le=60)] = 12,
    closed_month: Annotated[Sequence[int], about("A month, 1 to 12, closed every year")] = (),
    semester_start: Annotated[Sequence[int], about("The first month of S1, then of S2")] = (1, 7),
    scheme: Annotated[Scheme, about("How call numbers group; none keeps them as typed")] = "auto",
    depth: Annotated[int, about("Levels of the call number that make a class", ge=1, le=6)] = 1,
    budget: Annotated[float | None, about("Money to divide by class", ge=0.01, le=1e12)] = None,
    book_price: Annotated[float | Table | None, about("One figure, or a table by class")] = None,
    seed: Seed = 0,
) -> Outcome:
    """Forecast a library's loans for each class of books, and plan its purchases."""
    from nightmill.tasks.borrowing import flows

    columns = Columns(series, date, count, scheme, depth, year, ignore)
    calendar = _calendar(closed_month, semester_start)
    return await flows.forecast(data, columns, calendar, horizon, budget, book_price, seed)
