"""Declares a flag once: its help, default and parser serve the command line, variables and files.

A flag is `Annotated[TYPE, Flag(...)]`, named by the parameter or field that has that type. A
NamedTuple of flags and of other such groups is a group, which a command takes as one parameter.
"""

import functools
import math
import os
import re
from collections.abc import Callable, Mapping
from inspect import Parameter, get_annotations, signature
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

import typer

from kindred.formats.text_file import name_of, quoted
from kindred.model.errors import InputError

_Group = TypeVar("_Group")
# Raises ValueError, saying what was expected.
Parser = Callable[[str], Any]

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]*)):([0-9]{1,5})")
_YES, _NO = ("true", "t", "yes", "y", "on", "1"), ("false", "f", "no", "n", "off", "0")


class Flag(NamedTuple):
    help: str
    metavar: str | None = None
    # As a user would write it. Without one the value is None.
    default: str | None = None
    # Text, paths, booleans and a Literal's choices need none.
    parse: Parser | None = None
    # What the help says happens without it, if it has no default.
    otherwise: str | None = None
    panel: str | None = None
    short: str | None = None
    # Every command that has it also reads KINDRED_<NAME>, or the variable that this names.
    variable: bool | str = False


def number(kind: type[float], expected: str, valid: Callable[[float], bool]) -> Parser:
    def parse(text: str) -> float:
        try:
            value = kind(text.removesuffix(".0") if kind is int else text)
        except ValueError:
            value = math.nan
        if not (abs(value) < math.inf and valid(value)):
            raise ValueError(f"expected {expected}")
        return value

    return parse


def integer(least: int, most: float = math.inf) -> Parser:
    end = "up" if most == math.inf else f"to {most:,}"
    return number(int, f"a whole number from {least} {end}", lambda n: least <= n <= most)


def seconds(least: float, most: int) -> Parser:
    return number(float, f"seconds from {least:g} to {most:,}", lambda n: least <= n <= most)


share = number(float, "a share above 0 and up to 1", lambda n: 0 < n <= 1)
positive_seconds = number(float, "seconds above 0", lambda n: n > 0)


def address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:8888")
    return match[1] or match[2] or "0.0.0.0", int(match[3])


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Makes flags of the parameters that are flags or groups, and leaves the others to Typer."""
    flags, original = flags_of(function), signature(function)
    ours = {name: hint for name, hint in get_annotations(function).items() if _is_ours(hint)}

    @functools.wraps(function)
    def run(**values: Any) -> None:
        given = {name: text for name in flags if (text := values.pop(name)) not in (None, [])}
        function(**values, **_resolve(ours, given))

    parameters = [one for one in original.parameters.values() if one.name not in ours]
    parameters += [_option(name, *declared) for name, declared in flags.items()]
    run.__signature__ = original.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


def load(group: type[_Group], **given: object) -> _Group:
    """A group as a command would get it with these flags. Raises InputError."""
    loaded: _Group = _resolve({"group": group}, given)["group"]
    return loaded


def flags_of(owner: Any) -> dict[str, tuple[Any, Flag]]:
    """The type, without None, and the declaration of each flag of a command or a group."""
    found: dict[str, tuple[Any, Flag]] = {}
    for name, hint in get_annotations(owner).items():
        if _is_group(hint):
            found |= flags_of(hint)
        elif _is_ours(hint):
            found[name] = _declared(hint)
    return found


def _resolve(
    hints: Mapping[str, Any], given: Mapping[str, object], file: "_File | None" = None
) -> dict[str, Any]:
    """A flag outranks a variable, which outranks the file."""
    variables = {name.upper(): text for name, text in os.environ.items() if text}
    values: dict[str, Any] = {}
    for name, hint in hints.items():
        if _is_group(hint):
            values[name] = hint(
                **_resolve(get_annotations(hint), given, file or _file_of(hint, given))
            )
            continue
        kind, flag = _declared(hint)
        key, variable = name.replace("_", "-"), f"KINDRED_{name.upper()}"
        variable = flag.variable if isinstance(flag.variable, str) else variable
        where, text = f"--{key}", given.get(name, flag.default)
        if name not in given and variable in variables and (file or flag.variable):
            where, text = variable, variables[variable]
        elif name not in given and file and name in file.values:
            where, text = f"{file.name}: {key}", file.values[name]
        text = " ".join(text) if isinstance(text, list) else text
        try:
            values[name] = None if text is None else _parse(kind, flag, str(text).strip())
        except ValueError as error:
            raise InputError(f"{where}: {error}, not {quoted(str(text))}") from None
    return values


class _File(NamedTuple):
    name: str = ""
    values: Mapping[str, object] = {}


def _file_of(group: Any, given: Mapping[str, object]) -> _File | None:
    """In a group with a `config` flag, every flag is also a variable and a key of that file."""
    if not (hint := get_annotations(group).get("config")):
        return None
    if not (path := _resolve({"config": hint}, given)["config"]):
        return _File()
    from kindred.cli.config_file import read_config

    kinds = {name: kind for name, (kind, _) in flags_of(group).items() if name != "config"}
    return _File(name_of(path), read_config(path, kinds))


def _parse(kind: Any, flag: Flag, text: str) -> Any:
    if flag.parse:
        return flag.parse(text)
    if kind is bool:
        if text.lower() not in _YES + _NO:
            raise ValueError("expected true or false")
        return text.lower() in _YES
    if get_origin(kind) is Literal:
        if text.lower() not in get_args(kind):
            *others, last = map(repr, get_args(kind))
            raise ValueError(f"expected {', '.join(others)} or {last}")
        return text.lower()
    return kind(text)


def _option(name: str, kind: Any, flag: Flag) -> Parameter:
    """Typer only collects the text, or None, so that it is parsed as a variable's is."""
    option = typer.Option(
        *((f"--{name}", flag.short) if flag.short else ()),
        help=flag.help,
        metavar=f"<{'|'.join(get_args(kind))}>" if get_origin(kind) is Literal else flag.metavar,
        show_default=flag.default or flag.otherwise or False,
        rich_help_panel=flag.panel,
    )
    hint = Annotated[(kind if kind in (bool, list[str]) else str) | None, option]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=hint)


def _declared(hint: Any) -> tuple[Any, Flag]:
    kind, flag = get_args(hint)
    return get_args(kind)[0] if get_origin(kind) in (Union, UnionType) else kind, flag


def _is_group(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, tuple)


def _is_ours(hint: Any) -> bool:
    return _is_group(hint) or (get_origin(hint) is Annotated and type(get_args(hint)[1]) is Flag)
