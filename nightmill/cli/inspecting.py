"""`inspect`: how a table will be read."""

from dataclasses import asdict

from nightmill.cli import display
from nightmill.cli.submitting import parse
from nightmill.client import Client
from nightmill.tasks.engine import parameters
from nightmill.wording import inspection_grid, inspection_lines


def inspect(file: str) -> None:
    """Show how a table will be read. `inspect FILE --help` gives the reading options."""
    with_options(file)


def with_options(*tokens: str) -> None:
    count = next((at for at, token in enumerate(tokens) if token[:1] == "-"), len(tokens))
    fields = parameters.TableOptions.model_fields
    given = parse("inspect FILE", inspect.__doc__, fields, fields, ["join"], tokens[count:])
    as_json = given.pop("json")
    found = Client().inspect(tokens[0] if count == 1 else tokens[:count], **given)
    if as_json:
        display.print_json(asdict(found))
        return
    display.say("\n".join(inspection_lines(found)))
    display.print_table(*inspection_grid(found))
