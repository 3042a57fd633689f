"""A memoized function and its settings, and one call of it."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from kindred_cache._contained import self_contained
from kindred_cache._errors import InputError, warn_once
from kindred_cache._keys import Identity, Keys
from kindred_cache._names import check_tags, check_texts
from kindred_cache._repeats import Repeats
from kindred_cache._results import Results
from kindred_cache._seconds import check_seconds, milliseconds

Tags = Iterable[str] | Callable[..., Iterable[str]]


class Settings:
    def __init__(
        self,
        ttl: float | None,
        key: Callable[..., str] | None,
        wait: float,
        ignore: Collection[str],
        tags: Tags,
        stale: float,
        secrets: bool,
    ) -> None:
        milliseconds(ttl)
        self.wait = check_seconds("wait", wait, zero=True)
        self.stale = check_seconds("stale", stale, zero=True)
        if stale and ttl is None:
            raise InputError("stale=: needs a ttl, after which a result is stale")
        self.lifetime = None if ttl is None else check_seconds("ttl + stale", ttl + stale)
        if key is not None and not callable(key):
            raise InputError("key=: must be a function from the call's arguments to a key")
        self.key, self.secrets = key, secrets
        self.ignore = check_texts("ignored name", ignore)
        self.tags = tags if callable(tags) else check_tags(tags)


class Function:
    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        self._function, self.settings = function, settings
        self.keys = Keys(function, settings.key, settings.ignore)
        self.name = self.keys.name
        self._repeats = Repeats(self.name)
        self.results = Results(
            function, self.name, public=settings.key is not None, secrets=settings.secrets
        )

    def run(self, call: "Invocation") -> Any:
        return self._run(call, watch=self._must_watch(call))

    async def run_async(self, call: "Invocation") -> Any:
        watch = self._must_watch(call)
        pending = self._run(call, watch=watch)
        if not isinstance(pending, Awaitable):
            raise InputError(f"{self.name} is not async: use Cache.memoize")
        return await (self.keys.ambient.run_async(pending) if watch else pending)

    def _run(self, call: "Invocation", *, watch: bool) -> Any:
        if watch:
            return self.keys.ambient.run(self._function, *call.args, **call.kwargs)
        return self._function(*call.args, **call.kwargs)

    def _must_watch(self, call: "Invocation") -> bool:
        if self.settings.key is not None or not call.identity.shared:
            return False
        arguments = [*call.args, *call.kwargs.values()]
        return not self_contained(self._function, arguments, self.keys.ambient.knows)

    def invocation(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Invocation":
        identity, tags = self.keys.identify(args, kwargs), self.settings.tags
        if identity.read and identity.shared:
            self._repeats.note(identity.family, identity.key, identity.read)
        if callable(tags):
            tags = check_tags(tags(*args, **kwargs))
        # The family is a tag, so that `invalidate` reaches the other releases of this function.
        if identity.family:
            tags = (*tags, identity.family)
        return Invocation(self, args, kwargs, identity, tags)


class Invocation(NamedTuple):
    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    identity: Identity
    tags: tuple[str, ...]

    def inputs_changed(self) -> bool:
        """A hit would not change them, and the result may belong to their new values."""
        if self.identity.inputs is None:
            return False
        with suppress(InputError):
            after = self.function.keys.identify(self.args, self.kwargs)
            if after.ambient != self.identity.ambient:
                return True
            if after.inputs == self.identity.inputs:
                return False
        warn_once(
            f"Not storing a result of {self.function.name}: an argument or a variable that it "
            "reads changed while it ran. Name that in ignore= if it cannot affect the result"
        )
        return True

    def outdated(self) -> bool:
        """Whether its key lacks something that the function has since been seen to read."""
        return len(self.function.keys.ambient.found) > self.identity.ambient[0]


class Failure(NamedTuple):
    """What the function raised. It is carried as a value, since steps would alter StopIteration."""

    error: Exception
