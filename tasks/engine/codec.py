"""Typed values to JSON and back: all that crosses between a flow and its steps."""

import json
from typing import Any, TypeVar

import pydantic_core
from pydantic import ConfigDict, TypeAdapter

T = TypeVar("T")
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


def restored(kind: type[T], value: Any) -> T:
    """Plain JSON data, such as a model's payload, as the dataclass that it was."""
    found: T = Codec(kind).loads(json.dumps(value))
    return found


def to_json(value: Any) -> str:
    """Strict JSON, for people and other programs: NaN becomes null."""
    return pydantic_core.to_json(value, inf_nan_mode="null", fallback=_plain).decode()
