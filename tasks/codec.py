"""Typed values to JSON and back: all that crosses between a flow and its steps."""

from typing import Any

import pydantic_core
from pydantic import ConfigDict, TypeAdapter

_CONFIG = ConfigDict(ser_json_inf_nan="constants")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist") and not hasattr(value, "index"):  # numpy, but not pandas
        return value.tolist()
    raise TypeError(
        f"A {type(value).__name__} cannot travel as JSON. Store it with artifacts() and pass "
        "the reference."
    )


class Codec:
    def __init__(self, annotation: Any) -> None:
        # The tuple lets the configuration reach dataclasses and TypedDicts.
        self._adapter: TypeAdapter[tuple[Any]] = TypeAdapter(tuple[annotation], config=_CONFIG)

    def dumps(self, value: Any) -> str:
        return self._adapter.dump_json((value,), fallback=_plain, warnings=False).decode()[1:-1]

    def loads(self, text: str) -> Any:
        return self._adapter.validate_json(f"[{text}]")[0]


def to_json(value: Any) -> str:
    """Strict JSON, for people and other programs: NaN becomes null."""
    return pydantic_core.to_json(value, inf_nan_mode="null", fallback=_plain).decode()
