"""Everything the package raises, and its log."""

import functools
import logging

log = logging.getLogger("kindred_cache")


class CacheError(Exception):
    """The base of every error here."""


class InputError(CacheError, ValueError):
    """A URL, name, setting or value cannot be used. Nothing was written."""


class UnavailableError(CacheError):
    """Redis did not do the work. A write whose reply was lost may still have happened."""


class AccessError(CacheError):
    """Redis refused the credentials, or its ACL does not cover this namespace."""


@functools.lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    """For what may happen on every call."""
    log.warning("%s", message)
