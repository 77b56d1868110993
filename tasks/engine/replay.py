"""Runs a flow against stored chunk results, as far as they reach."""

import hashlib
import random
import sys
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

from nightmill.storage.errors import DataError
from nightmill.tasks.engine.codec import to_json
from nightmill.tasks.engine.flow import CALLER, Call, Gather

_CLOCKS = {"time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"}
_CLOCKS |= {"datetime.now", "datetime.utcnow", "datetime.today", "date.today"}


@dataclass(slots=True)
class _Strand:
    """A flow or sub-flow, and the gather that it waits in."""

    coroutine: Any
    parent: "_Strand | None" = None
    place: int = 0
    values: list[Any] | None = None
    missing: int = 0
    path: str = ""  # which sub-flow of which, the same in every replay
    started: int = 0  # sub-flows
    calls: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True)
class _Wait:
    call: Call[Any]
    barrier: str
    places: list[tuple[_Strand, int]] = field(default_factory=list)


class _Run:
    """Stays suspended between calls, so that a long flow costs the same for each round."""

    def __init__(self, flow: Awaitable[Any], results: dict[str, str]) -> None:
        self._results = results
        self._ready = deque([_Strand(flow.__await__())])
        self._waits: dict[str, _Wait] = {}
        self._unawaited: dict[Call[Any], None] = {}
        self._shared: dict[str, object] = {}
        self.done, self.value = False, None

    def advance(self, new_keys: Iterable[str]) -> list[_Wait]:
        """Gives the chunks that the flow has begun to wait for."""
        for key in new_keys:
            if wait := self._waits.pop(key, None):
                for strand, place in wait.places:
                    self._fill(strand, place, wait.call.step.result.loads(self._results[key]))
        wanted: list[_Wait] = []
        while self._ready:
            strand = self._ready.popleft()
            caller = CALLER.set(partial(self._place, strand))
            try:
                awaited = strand.coroutine.send(strand.values)
            except StopIteration as end:
                if strand.parent:
                    self._fill(strand.parent, strand.place, end.value)
                else:
                    self.done, self.value = True, end.value
            else:
                self._suspend(strand, awaited, wanted)
            finally:
                CALLER.reset(caller)
        for call in self._unawaited if self.done else ():
            raise DataError(
                f"The step {call.step.name} is called at {call.line} but never awaited, so it did "
                "not run. Put `await` before it."
            )
        return wanted

    def _place(self, strand: _Strand, call: Call[Any]) -> None:
        """Gives a call the key of its chunk: what it is and, unless it is shared, which one."""
        step = call.step
        what = _digest(f"{step.name} {step.version} {call.arguments}")
        if not step.shared:
            strand.calls[what] += 1
            what = _digest(f"{what} {strand.path} {strand.calls[what]}")
        elif self._shared.setdefault(step.name, step) is not step:
            raise DataError(f"This job has two shared steps named {step.name}. Rename one.")
        call.key, self._unawaited[call] = what, None

    def _suspend(self, strand: _Strand, awaited: Any, wanted: list[_Wait]) -> None:
        if not isinstance(awaited, Gather):
            raise DataError("A flow can await only steps, gather() and other flows; not asyncio.")
        strand.values, strand.missing = [None] * len(awaited.parts), len(awaited.parts)
        if not awaited.parts:
            self._ready.append(strand)
        barrier = None
        for place, part in enumerate(awaited.parts):
            if not isinstance(part, Call):
                strand.started += 1
                path = f"{strand.path}/{strand.started}"
                self._ready.append(_Strand(part.__await__(), strand, place, path=path))
                continue
            self._unawaited.pop(part, None)
            if part.key in self._results:
                self._fill(strand, place, part.step.result.loads(self._results[part.key]))
            else:
                if part.key not in self._waits:
                    barrier = barrier or part.key
                    self._waits[part.key] = _Wait(part, barrier)
                    wanted.append(self._waits[part.key])
                self._waits[part.key].places.append((strand, place))

    def _fill(self, strand: _Strand, place: int, value: Any) -> None:
        assert strand.values is not None
        strand.values[place] = value
        strand.missing -= 1
        if not strand.missing:
            self._ready.append(strand)


class Replay:
    """Runs the flow twice in step. An impure flow gives itself away when the two differ."""

    def __init__(self, start: Callable[[], Awaitable[Any]], module: str) -> None:
        self._results: dict[str, str] = {}
        self._run, self._twin = _Run(start(), self._results), _Run(start(), self._results)
        self._module = module
        self._clock: str | None = None

    @property
    def done(self) -> bool:
        return self._run.done

    @property
    def value(self) -> Any:
        return self._run.value

    def advance(self, results: dict[str, str]) -> list[tuple[Call[Any], str]]:
        """Takes the results since the last call; gives the calls now awaited and their barriers."""
        self._results.update(results)
        wanted = self._run.advance(results)
        dice = random.getstate()
        if sys.getprofile():  # someone is profiling, and the hook is theirs
            again = self._twin.advance(results)
        else:
            sys.setprofile(self._watch_for_clocks)
            try:
                again = self._twin.advance(results)
            finally:
                sys.setprofile(None)
        if self._clock:
            raise _impure(f"reads the clock with {self._clock}()")
        if random.getstate() != dice:
            raise _impure("draws random numbers")
        same_calls = [wait.call.key for wait in wanted] == [wait.call.key for wait in again]
        if not same_calls or to_json(self._run.value) != to_json(self._twin.value):
            raise _impure("differs between two runs, so it reads the clock or draws random numbers")
        return [(wait.call, wait.barrier) for wait in wanted]

    def _watch_for_clocks(self, frame: FrameType, event: str, function: Any) -> None:
        is_clock = event == "c_call" and getattr(function, "__qualname__", "") in _CLOCKS
        if is_clock and frame.f_globals.get("__name__") == self._module:
            self._clock = function.__qualname__


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _impure(how: str) -> DataError:
    return DataError(
        f"The flow {how}. A flow is replayed and must be pure: do that in a step, pass a seed "
        "as a parameter, or use this_job().as_of for the time."
    )
