"""The seam between logic and I/O.

Logic is written once, as generators that yield steps. `Cache` performs a step by blocking and
`AsyncCache` by awaiting; each sends the result, or throws the error, back into the generator.
"""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias, TypeVar

from kindred_cache._scripts import Script
from kindred_cache._server import Address

T = TypeVar("T")


class Call(NamedTuple):
    """A script to run. A list of these is a step, and gives a list of replies.

    A `durable` one fails unless the replicas confirm it.
    """

    script: Script
    keys: tuple[bytes, ...]
    arguments: tuple[bytes, ...]
    durable: bool = False


class Exchange(NamedTuple):
    """Send a packet and read its replies, with errors among them. Unless all are errors, do the
    same with `then`. A connection from before this `generation` is opened again first.
    """

    address: Address
    packet: bytes
    replies: int
    then: bytes = b""
    generation: int = 0


class Work(NamedTuple):
    """Compress or decompress `size` bytes, away from an event loop if that is much."""

    function: Callable[[], Any]
    size: int


class Sleep(NamedTuple):
    seconds: float


class Join(NamedTuple):
    """Wait for another caller in this process, for at most `seconds`."""

    future: Future[Any]
    seconds: float


class Compute(NamedTuple):
    """Call the user's function, and meanwhile run `renew` every so many seconds."""

    function: Callable[[], Any]
    renew: list[Call] | None = None
    every: float = 0


class Subscribe(NamedTuple):
    """Give a watch a new connection, subscribed to both channels, or else to the last alone."""

    address: Address
    channels: tuple[bytes, bytes]


class Receive(NamedTuple):
    """A watch's next reply, or None after `seconds`."""

    seconds: float


class Ping(NamedTuple):
    """Ask for a reply on a watch's connection."""


Step: TypeAlias = list[Call] | Exchange | Work | Sleep | Join | Compute | Subscribe | Receive | Ping
Steps: TypeAlias = Generator[Step, Any, T]


def together(every: Sequence[Steps[T]]) -> Steps[list[T]]:
    """Advance all side by side, so that their calls travel in one batch."""
    results: dict[int, T] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(every)))
    try:
        while replies:
            calls: dict[int, list[Call]] = {}
            for index, reply in replies.items():
                try:
                    step = every[index].send(reply)
                    while not isinstance(step, list):
                        try:
                            outcome = yield step
                        except Exception as error:
                            step = every[index].throw(error)
                        else:
                            step = every[index].send(outcome)
                    calls[index] = step
                except StopIteration as stop:
                    results[index] = stop.value
            batch = [call for own in calls.values() for call in own]
            found = iter((yield batch) if batch else ())
            replies = {index: [next(found) for _ in own] for index, own in calls.items()}
    finally:
        for steps in every:
            steps.close()
    return [results[index] for index in range(len(every))]


def drive(steps: Steps[T], perform: Callable[[Any], Any]) -> T:
    resume: Callable[[Any], Step] = steps.send
    outcome: Any = None
    while True:
        try:
            step = resume(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, outcome = steps.send, perform(step)
        except BaseException as error:
            resume, outcome = steps.throw, error


async def drive_async(steps: Steps[T], perform: Callable[[Any], Any]) -> T:
    resume: Callable[[Any], Step] = steps.send
    outcome: Any = None
    while True:
        try:
            step = resume(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, outcome = steps.send, await perform(step)
        except GeneratorExit:
            raise
        except BaseException as error:
            resume, outcome = steps.throw, error
