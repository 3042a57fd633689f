"""The kinds of value in an experiment file, and what is said when one is wrong."""

from collections.abc import Callable, Iterable, Mapping
from random import Random
from typing import Annotated, Any, TypeAlias

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    GetPydanticSchema,
    PlainValidator,
    Tag,
    WithJsonSchema,
    create_model,
)

from kindred.formats.duration import parse_duration
from kindred.formats.text_file import printable, quoted
from kindred.model.errors import InputError
from kindred.model.resources import CPU, MEMORY
from kindred.sources.kubernetes.decode import quantity

Written: TypeAlias = str | int | float

_PROBLEMS_SHOWN = 10
_CAUSES = {
    "extra_forbidden": "not a known field",
    "missing": "required",
    "int_parsing": "expected a whole number",
    "float_parsing": "expected a number, such as 0.5",
    "model_type": "expected a mapping of fields",
    "model_attributes_type": "expected a mapping of fields",
    "string_type": "expected text; put it in quotes",
    "string_pattern_mismatch": "expected letters, digits, and after the first also . - _",
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    def one_of(self, *names: str) -> None:
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise ValueError(f"give exactly one of {', '.join(names)}")


def millicores(value: Written) -> int:
    return quantity.amount(CPU, value)


def size(value: Written) -> int:
    return quantity.amount(MEMORY, value)


def memory(value: Written) -> int:
    if 0 < (amount := size(value)) < 1_000_000:
        raise InputError(f"{quoted(str(value))} is under a megabyte; add a unit such as Mi or Gi")
    return amount


def seconds(value: Written) -> float:
    if (found := parse_duration(str(value))) is None:
        raise InputError(f"{quoted(str(value))} is not a time such as 30s, 5m, 2h or 1d")
    return found


def _read_by(read: Callable[[Written], float]) -> PlainValidator:
    """Checks a value, but keeps it as it was written."""

    def check(value: object) -> object:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError("expected a number, with or without a unit")
        try:
            read(value)
        except InputError as error:
            raise ValueError(str(error)) from None
        return value

    return PlainValidator(check)


_WRITTEN = WithJsonSchema({"type": ["string", "number"]})
Cpu = Annotated[Written, _read_by(millicores), _WRITTEN]
Memory = Annotated[Written, _read_by(memory), _WRITTEN]
Amount = Annotated[Written, _read_by(size), _WRITTEN]
Duration = Annotated[Written, _read_by(seconds), _WRITTEN]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=63)]
Word = Annotated[str, Field(min_length=1, max_length=320)]
Share = Annotated[float, Field(gt=0, le=1)]
Weight = Annotated[float, Field(ge=1e-9, le=1e12)]


class Between(Section):
    min: Any
    max: Any


def form_of(value: object) -> str:
    """A tag that picks one side of a union, so that a mistake gives one message."""
    if isinstance(value, Mapping | BaseModel):
        return "<mapping>"
    return "<list>" if isinstance(value, list) else "<one>"


Numbers: TypeAlias = int | list[int] | Between
Amounts: TypeAlias = Written | list[Written] | Between


def several(kind: Any, title: str) -> GetPydanticSchema:
    """One value of the kind, a list of them, or a range, which the schema calls `title`."""
    between = create_model(title, __base__=Between, min=(kind, ...), max=(kind, ...))
    forms: Any = (
        Annotated[kind, Tag("<one>")]
        | Annotated[list[kind], Field(min_length=1, max_length=200), Tag("<list>")]
        | Annotated[between, Tag("<mapping>")]
    )
    return GetPydanticSchema(
        lambda _, handler: handler.generate_schema(Annotated[forms, Discriminator(form_of)])
    )


def bounds(value: Any, read: Callable[[Any], float]) -> tuple[float, float]:
    if isinstance(value, Between):
        return read(value.min), read(value.max)
    amounts = [read(one) for one in (value if isinstance(value, list) else [value])]
    return min(amounts), max(amounts)


def check_ranges(section: Section, **readers: Callable[[Any], float]) -> None:
    for name, read in readers.items():
        least, most = bounds(getattr(section, name), read)
        if least > most:
            raise ValueError(f"{name}: min is above max")


def draw(value: Any, read: Callable[[Any], int], random: Random) -> int:
    if isinstance(value, list):
        return read(random.choice(value))
    if isinstance(value, (int, str, float)):
        return read(value)
    return random.randint(read(value.min), read(value.max))


def each(value: Numbers) -> list[int]:
    if isinstance(value, Between):
        return list(range(value.min, value.max + 1))
    return list(dict.fromkeys(value)) if isinstance(value, list) else [value]


def check_unique(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"two are named {quoted(name)}; give each a name of its own")
        seen.add(name)


def describe(errors: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's errors as lines of `field: cause`."""
    lines = []
    for error in errors:
        steps = (step for step in error["loc"] if step not in ("<one>", "<list>", "<mapping>"))
        path = "".join(f"[{s}]" if isinstance(s, int) else f".{s[:60]}" for s in steps).lstrip(".")
        cause = _CAUSES.get(error["type"]) or str(error["msg"]).removeprefix("Value error, ")
        if error["type"] == "string_type" and error.get("input") is None:
            cause = "has no value"
        cause = cause.replace("Input should be", "expected").replace(" after validation", "")
        lines.append(printable(f"{path}: {cause}" if path else cause))
    if (more := len(lines) - _PROBLEMS_SHOWN) > 0:
        lines[_PROBLEMS_SHOWN:] = [f"and {more} more"]
    return "\n  ".join(lines)
