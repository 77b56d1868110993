"""`job`, `step` and `gather`."""

import hashlib
import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from dataclasses import dataclass
from functools import cached_property, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

from typing_extensions import TypedDict

from nightmill.tasks.codec import Codec

P = ParamSpec("P")
R = TypeVar("R")
Flow = Callable[..., Coroutine[Any, Any, Any]]

JOBS: dict[str, "Job"] = {}
STEPS: dict[str, "Step[..., Any]"] = {}


class Step(Generic[P, R]):
    """Calling a step gives a chunk for a flow to await. `function` is the plain function."""

    def __init__(
        self,
        function: Callable[P, R],
        version: int,
        retries: int,
        time_limit: float,
        queue: str | None,
    ) -> None:
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"Step {function.__name__} must be a plain `def`, not `async def`.")
        update_wrapper(self, function)
        self.function = function
        self.version, self.retries, self.time_limit = version, retries, time_limit
        self.queue = queue
        module = function.__module__.removeprefix("nightmill.tasks.").removesuffix(".steps")
        self.name = f"{module}.{function.__qualname__}"
        self._signature = inspect.signature(function)
        STEPS[self.name] = self

    @cached_property
    def _arguments(self) -> Codec:
        hints = get_type_hints(self.function)
        fields = {name: hints.get(name, Any) for name in self._signature.parameters}
        return Codec(TypedDict("Arguments", fields, total=False))  # type: ignore[operator]

    @cached_property
    def result(self) -> Codec:
        return Codec(get_type_hints(self.function).get("return", Any))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> "Call[R]":
        arguments = self._arguments.dumps(self._signature.bind(*args, **kwargs).arguments)
        key = hashlib.sha256(json.dumps([self.name, self.version, arguments]).encode()).hexdigest()
        return Call(self, arguments, key[:32], self.queue)

    def run(self, arguments: str) -> str:
        function: Callable[..., R] = self.function
        result = self.result.dumps(function(**self._arguments.loads(arguments)))
        self.result.loads(result)  # a result of the wrong type fails here and not in the flow
        return result


@dataclass(slots=True)
class Call(Generic[R]):
    step: Step[..., R]
    arguments: str
    key: str
    queue: str | None

    def on(self, queue: str | None) -> "Call[R]":
        """The same chunk, for the workers of that queue; None is the job's own queue."""
        return Call(self.step, self.arguments, self.key, queue)

    def __await__(self) -> Generator[Any, Any, R]:
        result: R = (yield Gather([self]))[0]
        return result


@dataclass(slots=True)
class Gather(Generic[R]):
    parts: list[Awaitable[R]]

    def __await__(self) -> Generator[Any, Any, list[R]]:
        results: list[R] = yield self
        return results


def gather(*parts: Iterable[Awaitable[R]] | Awaitable[R]) -> Gather[R]:
    """Awaits step calls and sub-flows side by side, and gives their results in order."""
    return Gather(
        [one for part in parts for one in (part if isinstance(part, Iterable) else [part])]
    )


@overload
def step(function: Callable[P, R], /) -> Step[P, R]: ...
@overload
def step(
    *, version: int = 1, retries: int = 3, time_limit: float = 3600, queue: str | None = None
) -> Callable[[Callable[P, R]], Step[P, R]]: ...
def step(
    function: Any = None,
    /,
    *,
    version: int = 1,
    retries: int = 3,
    time_limit: float = 3600,
    queue: str | None = None,
) -> Any:
    """Makes a typed function a step. Raise `version` when its old results must not be reused."""

    def wrap(function: Callable[P, R]) -> Step[P, R]:
        return Step(function, version, retries, time_limit, queue)

    return wrap(function) if function else wrap


@dataclass(frozen=True)
class Job:
    kind: str
    flow: Flow
    check: Callable[[Any], None] | None

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.flow) or "").partition("\n")[0]

    def __call__(self, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """The flow, to await as part of another."""
        return self.flow(*args, **kwargs)


def job(kind: str, *, check: Callable[[Any], None] | None = None) -> Callable[[Flow], Job]:
    """Makes an `async def` flow a job.

    `check` runs at submission with the parameters as attributes, and refuses by raising DataError.
    """

    def register(flow: Flow) -> Job:
        if not inspect.iscoroutinefunction(flow):
            raise TypeError(f"Job {kind} must be an `async def`.")
        JOBS[kind] = Job(kind, flow, check)
        return JOBS[kind]

    return register
