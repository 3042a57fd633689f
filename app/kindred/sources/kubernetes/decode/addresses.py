"""Finds what may be the address of a Service in a piece of configuration.

The text can hold passwords, so a host leaves this module only as a hash, which is later compared
with the hashes of the Services' names.
"""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

MAX_TEXT = 256 * 1024
MAX_ADDRESSES = 1000


class Address(Struct, frozen=True):
    # `hash("name")` or `hash("name.namespace")`.
    host: int
    # Set when only `word:number` suggests an address: the Service must then have that port.
    port: int = 0


_HOST = r"[a-z0-9][a-z0-9.-]{0,252}+"
_MAY_HOLD_ONE = re.compile(r"[:=-]|\.svc", re.IGNORECASE)
_COMMENT = re.compile(r"^[ \t]*+(?:#|//).*|[ \t]# .*", re.MULTILINE)
# `scheme://hosts`, gRPC's `dns:///host` and Oracle's `thin:@host`.
_URL = re.compile(r"(?:(?<=dns):///|(?<!file)://|thin:@/{0,2})([^\s/?#\"'<>\\]++)")
_HOST_AND_PORT = re.compile(rf"(?<![\w./:$-])({_HOST}):([0-9]{{1,5}}+)(?![\w@:-]|\.\w)")
_CLUSTER_NAME = re.compile(rf"(?<![\w./-])({_HOST})")
_LIST_ITEM = re.compile(rf"({_HOST})(?::[0-9]*+(?::\w++)?)?(?:/\S*+)?")
# `key=value`, `key: value`, `"key": "value"` and `--key value`.
_SETTING = re.compile(
    r"(?<![\w.-])(?:([\w.-]{1,100}+)[\"']?[ \t]*+(?:=|:(?=[\s\"']))|(-[\w.-]{1,100}+)[ \t])"
)
# What starts with a dash is the next flag.
_VALUE = re.compile(r"[ \t]*+(?!-)[\"'\[]*+([^\s;&\"'\]]++)")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ORDINAL = re.compile(r".*-[0-9]+")

_HOST_WORDS = re.compile(
    r"(?:[a-z]*host|hostname|addr|address|addresse|endpoint|server|url|uri|broker|upstream"
    r"|backend|service|svc|target|seed|peer|dsn)s?"
)
# Before one of these, a word such as `callback` or `public` is the name of a service or a file.
_NAMING = r"(?: (?:service|svc|server|conf|config|ya?ml|json|toml|properties|ini)\b(?! [a-z]+s$))"
# Names under which an address is listed without being called.
_NOT_CALLED = re.compile(
    r"\b(?:no proxy|non proxy|noproxy|allowed|cors|origins|advertised?|listen|bind|virtual host)\b"
    rf"|\b(?:public|redirect|callback|trusted|whitelist|allowlist|sans?)\b(?!{_NAMING})"
    rf"|\b(?:origin|issuer|audience)\b(?!{_NAMING}| (?:host|addr|address)$)"
    r"|\bimages?(?:$| (?:name|tag|ref|version|repo|repository|registry|pull)\b)"
    r"|\b(?:password|passwd|pass|pwd|secret|token|key)$|^dd service$"
)


def role(name: str) -> Literal["host", "ignored", "other"]:
    """What the name of a variable, flag or key says about its value."""
    words = [word.lower() for word in _WORD.findall(name)]
    if _NOT_CALLED.search(" ".join(words)):
        return "ignored"
    if words[-2:] == ["host", "name"] or name == "-h":
        return "host"
    # `CACHE_BACKEND=redis` and `LOG_TARGET=console` choose a driver, not a host.
    if not words or words[-1] in ("backend", "target") or words in (["service"], ["services"]):
        return "other"
    return "host" if _HOST_WORDS.fullmatch(words[-1]) else "other"


def find(text: str, *, is_host: bool = False) -> tuple[Address, ...]:
    """With `is_host`, the text is known to name hosts, so a bare name counts too."""
    if not (is_host or _MAY_HOLD_ONE.search(text)):
        return ()
    found: dict[Address, None] = {}
    for line in _COMMENT.sub("", text[:MAX_TEXT]).splitlines():
        for host, port in _hosts(line, is_host=is_host and "\n" not in text.strip()):
            found.update(dict.fromkeys(Address(hash(name), port) for name in _services(host)))
            if len(found) >= MAX_ADDRESSES:
                return tuple(found)
    return tuple(found)


def _hosts(line: str, *, is_host: bool) -> Iterator[tuple[str, int]]:
    kept, start, position = [], 0, 0
    while setting := _SETTING.search(line, position):
        position, meaning = setting.end(), role(setting[1] or setting[2])
        if meaning == "other" or not (value := _VALUE.match(line, position)):
            continue
        position = value.end()
        if meaning == "host":
            yield from _listed(value[1].lower())
        else:
            kept.append(line[start : setting.start()])
            start = position
    line = " ".join([*kept, line[start:]]).lower()
    if is_host:
        yield from _listed(line)
    for url in _URL.finditer(line):
        yield from _listed(url[1].rpartition("@")[2].partition(";")[0])
    for pair in _HOST_AND_PORT.finditer(line):
        # Port 0 stands for a variable whose value is not known.
        yield pair[1], int(pair[2])
    if ".svc" in line:
        yield from ((name, 0) for name in _CLUSTER_NAME.findall(line) if "svc" in name.split("."))


def _listed(text: str) -> Iterator[tuple[str, int]]:
    for item in text.split(","):
        if match := _LIST_ITEM.fullmatch(item.strip(" \t\"'[]()")):
            yield match[1], 0


def _services(host: str) -> list[str]:
    """The Services that a DNS name could stand for."""
    labels = host.rstrip(".").split(".")
    if "svc" in labels[2:4]:
        end = labels.index("svc", 2)
        return [".".join(labels[end - 2 : end])]
    names = [".".join(labels)] if len(labels) <= 2 else []
    if len(labels) in (2, 3) and _ORDINAL.fullmatch(labels[0]):
        # One pod of a StatefulSet, behind its headless Service.
        names.append(".".join(labels[1:]))
    return names
