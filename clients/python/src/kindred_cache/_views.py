"""Read-only equals of decoded values, which callers can share."""

import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn, Self


def _refuse(*_args: object, **_kwargs: object) -> NoReturn:
    raise TypeError("a view is shared and read-only; get() returns a copy that you may change")


class _FrozenDict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        dict.update(made, *args, **kwargs)
        return made

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        """It is filled once, as it is made."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _as_list(operation: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: operation([*self], other)


class _FrozenList(tuple[Any, ...]):
    """It passes for a list but is a tuple, since C code such as heapq changes any real list."""

    __slots__ = ()
    __class__ = property(lambda _: list)
    __hash__ = None  # type: ignore[assignment]
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse
    __eq__, __ne__ = _as_list(operator.eq), _as_list(operator.ne)
    __lt__, __le__ = _as_list(operator.lt), _as_list(operator.le)
    __gt__, __ge__ = _as_list(operator.gt), _as_list(operator.ge)
    __add__, __radd__ = _as_list(operator.add), _as_list(lambda items, other: other + items)
    __mul__ = __rmul__ = _as_list(operator.mul)

    def __getitem__(self, index: Any) -> Any:
        found = tuple.__getitem__(self, index)
        return list(found) if type(index) is slice else found

    def __repr__(self) -> str:
        return repr([*self])

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return list, ([*self],)

    def copy(self) -> list[Any]:
        return [*self]


def freeze(value: Any) -> tuple[Any, int]:
    """A read-only equal of a value that nobody else holds, and the memory it takes."""
    size, root = 0, [value]
    # Loops, not recursion, so that any value that decodes can be frozen.
    containers: list[tuple[Any, Any, Any]] = [(root, None, None)]
    for parent, _, _ in containers:
        for place, item in parent.items() if type(parent) is dict else enumerate(parent):
            size += sys.getsizeof(item)
            if type(item) is dict:
                size += sum(map(sys.getsizeof, item))
            elif type(item) is not list:
                continue
            containers.append((item, parent, place))
    for item, parent, place in reversed(containers[1:]):
        parent[place] = _FrozenList(item) if type(item) is list else _FrozenDict(item)
    return root[0], size


def thaw(value: Any) -> Any:
    """The plain dict or list that one level of a view stands for."""
    return [*value] if type(value) is _FrozenList else dict(value)


VIEWS = (_FrozenDict, _FrozenList)
