"""A Redis cache that services share."""

from kindred_cache._async import AsyncCache, AsyncWatch
from kindred_cache._errors import AccessError, CacheError, InputError, UnavailableError
from kindred_cache._format import MAX_VALUE_BYTES
from kindred_cache._stats import Collector
from kindred_cache._store import Versioned
from kindred_cache._sync import Cache, Watch
from kindred_cache._watch import Change

__all__ = [
    "MAX_VALUE_BYTES",
    "AccessError",
    "AsyncCache",
    "AsyncWatch",
    "Cache",
    "CacheError",
    "Change",
    "Collector",
    "InputError",
    "UnavailableError",
    "Versioned",
    "Watch",
]
