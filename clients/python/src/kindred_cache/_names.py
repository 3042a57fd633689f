"""How namespaces and keys become Redis names. The 1 in `kc1` is the format's version."""

import re
from binascii import crc_hqx
from collections.abc import Iterable

from kindred_cache._errors import InputError

MAX_KEY_BYTES = 1024
MAX_TAGS = 64
SLOTS = 16384

# No colon and no glob character, so one namespace's ACL pattern never matches another's names.
_NAMESPACE = re.compile(r"[a-z0-9][a-z0-9._-]{0,62}")


class Names:
    def __init__(self, namespace: str, *, cluster: bool = False) -> None:
        if not isinstance(namespace, str) or not _NAMESPACE.fullmatch(namespace):
            raise InputError(
                f"namespace {namespace!r:.80}: use 1 to 63 of a-z, 0-9, '.', '_' and '-', "
                "starting with a letter or digit"
            )
        self.namespace = namespace
        self.user = f"kindred-{namespace}"
        self.prefix = f"kc1:{namespace}:"
        self._prefix = self.prefix.encode()
        self._cluster = cluster
        self.changes = self._prefix + b"changes"
        self.notices = self._prefix + b"notices"

    def value(self, key: str) -> bytes:
        text = _encode("key", key)
        return self._start(text) + b"v:" + text

    def entry(self, key: str) -> tuple[bytes, bytes]:
        """The names of the value and of its lease."""
        text = _encode("key", key)
        start = self._start(text)
        return start + b"v:" + text, start + b"l:" + text

    def failure(self, key: str) -> bytes:
        text = _encode("key", key)
        return self._start(text) + b"f:" + text

    def tag(self, tag: str) -> bytes:
        text = _encode("tag", tag)
        return self._start(text) + b"t:" + text

    def _start(self, text: bytes) -> bytes:
        # The first braces choose the slot, so those in a key have no effect.
        return b"%b{%04x}" % (self._prefix, crc_hqx(text, 0)) if self._cluster else self._prefix


def slot(name: bytes) -> int:
    start = name.index(b"{") + 1
    return crc_hqx(name[start : start + 4], 0) % SLOTS


def check_texts(what: str, texts: Iterable[str]) -> tuple[str, ...]:
    """Each once. A lone string is refused, since it would be read as its letters."""
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InputError(f"{what}s {texts!r:.80}: must be a list of text")
    found = tuple(texts)
    for text in found:
        _encode(what, text)
    return tuple(dict.fromkeys(found))


def check_tags(tags: Iterable[str]) -> tuple[str, ...]:
    if tags == ():
        return ()
    if len(found := check_texts("tag", tags)) > MAX_TAGS:
        raise InputError(f"an entry may have {MAX_TAGS} tags, not {len(found)}")
    return found


def _encode(what: str, text: str) -> bytes:
    try:
        encoded = text.encode()
    except (AttributeError, UnicodeError):
        encoded = b""
    if not 0 < len(encoded) <= MAX_KEY_BYTES:
        raise InputError(
            f"{what} {text!r:.80}: must be text of 1 to {MAX_KEY_BYTES} bytes in UTF-8"
        )
    return encoded
