"""What a function's code is, and which outside variables it reads."""

import dis
import functools
import hashlib
import linecache
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")


class Reading(NamedTuple):
    """`globals` and `captured` hold paths such as `("settings", "region")`.

    The code does nothing with those in `appended` but call `append`, and nothing with those in
    `counted` but add a constant, so their content cannot reach its result.
    """

    digest: str
    globals: tuple[tuple[str, ...], ...]
    captured: tuple[tuple[str, ...], ...]
    appended: frozenset[str]
    counted: frozenset[str]
    environment: tuple[str, ...]
    # The modules that it imports itself, with the dots of a relative import.
    imports: tuple[str, ...]
    names: tuple[str, ...]
    # The globals that it assigns.
    assigned: frozenset[str]


@functools.lru_cache(maxsize=4096)
def read(code: CodeType) -> Reading:
    paths: dict[str, dict[tuple[str, ...], None]] = {"LOAD_GLOBAL": {}, "LOAD_DEREF": {}}
    assigned, counted, environment, imports = set(), set(), [], []
    for each in _with_nested(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            load = "LOAD_GLOBAL" if step.opname == "LOAD_NAME" else step.opname
            if load == "STORE_GLOBAL":
                assigned.add(step.argval)
            elif load == "IMPORT_NAME":
                imports.append("." * steps[index - 2].argval + step.argval)
            elif load == "LOAD_DEREF" and _counts(steps[index : index + 4]):
                counted.add(step.argval)
            elif load in paths:
                end = index + 1
                while steps[end].opname in _ATTRIBUTES:
                    end += 1
                paths[load][path := tuple(part.argval for part in steps[index:end])] = None
                if path[-1] in ("environ", "getenv") or path[-2:] == ("environ", "get"):
                    name = next(part for part in steps[end:] if part.opname != "PUSH_NULL")
                    if name.opname == "CONTAINS_OP":
                        name = steps[index - 1]
                    if name.opname == "LOAD_CONST" and isinstance(name.argval, str):
                        environment.append(name.argval)
    captured = tuple(path for path in paths["LOAD_DEREF"] if path[0] in code.co_freevars)
    used = {path[0] for path in captured}
    return Reading(
        hashlib.sha256(ascii(_content(code)).encode()).hexdigest(),
        # A global that the code assigns is its own state, such as a connection made at first use.
        tuple(path for path in paths["LOAD_GLOBAL"] if path[0] not in assigned),
        captured,
        frozenset(used - {path[0] for path in captured if path[1:] != ("append",)}),
        frozenset(counted - used),
        tuple(environment),
        tuple(imports),
        tuple(dict.fromkeys(name for each in _with_nested(code) for name in each.co_names)),
        frozenset(assigned),
    )


def source_digest(function: FunctionType) -> str:
    """Of the whole file, which also holds the tables and classes that the function uses."""
    return _file_digest(function.__code__.co_filename)


@functools.lru_cache(maxsize=1024)
def _file_digest(path: str) -> str:
    return hashlib.sha256(ascii(linecache.getlines(path)).encode()).hexdigest()


def _counts(steps: list[dis.Instruction]) -> bool:
    return (
        len(steps) == 4
        and steps[1].opname in _CONSTANTS
        and steps[2].argrepr == "+="
        and (steps[3].opname, steps[3].argval) == ("STORE_DEREF", steps[0].argval)
    )


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _content(value: object) -> object:
    """The same in every process, wherever the file lies."""
    if isinstance(value, CodeType):
        names = (value.co_names, value.co_varnames, value.co_freevars)
        return (value.co_code, value.co_exceptiontable, names, _content(value.co_consts))
    if isinstance(value, tuple):
        return tuple(map(_content, value))
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else value
