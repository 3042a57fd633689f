"""Tells configuration that says where everything is from configuration that says who calls what."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kindred.model.graph import Service

_READERS = 3
# A web server and its workers often share a database, a cache and a queue, and do call them all.
_LONG = 5


class Listing(NamedTuple):
    """The Services that a workload finds in one place."""

    reader: str
    # Empty for its own variables and arguments.
    config_map: str
    # The keys of the Services. Workloads that read the same text share this and `evidence`.
    services: frozenset[str]
    evidence: Mapping[str, str]


def address_books(
    listings: Sequence[Listing], services: Mapping[str, Service]
) -> Iterator[list[Listing]]:
    """Each book's listings. They go by what they list, so a copy is found as its original is."""
    copies: defaultdict[frozenset[str], list[Listing]] = defaultdict(list)
    for listing in listings:
        if len(listing.services) > 1:
            copies[listing.services].append(listing)
    doubtful = []
    for keys, same in copies.items():
        listed = {workload for key in keys for workload in services[key].workloads}
        mounted = [each for each in same if each.config_map]
        is_long, readers = len(keys) >= _LONG, {each.reader for each in mounted}
        if is_long and len(listed.intersection(each.reader for each in same)) >= _READERS:
            yield same
        elif len(readers if is_long else readers & listed) >= _READERS:
            # What a manifest spells out for one workload is believed sooner.
            yield mounted
        elif mounted:
            doubtful.append((mounted, listed))
    if found := _listing_each_other(doubtful):
        yield found


def _listing_each_other(lists: Sequence[tuple[list[Listing], set[str]]]) -> list[Listing]:
    """Copies that differ, as when each leaves out its reader: three readers all list each other."""
    readers = {each.reader for same, _ in lists for each in same}
    named: defaultdict[str, set[str]] = defaultdict(set)
    for same, listed in lists:
        for each in same:
            named[each.reader] |= listed & readers
    mutual = {one: {r for r in named[one] if r != one and one in named[r]} for one in readers}

    def closes_circle(listing: Listing, listed: set[str]) -> bool:
        partners = mutual[listing.reader] & listed
        return any(not partners.isdisjoint(mutual[partner]) for partner in partners)

    return [
        each
        for same, listed in lists
        if any(closes_circle(one, listed) for one in same)
        for each in same
    ]
