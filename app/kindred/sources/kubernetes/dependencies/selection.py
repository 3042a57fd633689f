"""Matches the selectors of one namespace's Services to its workloads."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from msgspec.structs import replace

from kindred.model.graph import Service
from kindred.model.selectors import Labels
from kindred.sources.kubernetes.decode.services import ServiceRecord
from kindred.sources.kubernetes.namesakes import key_with_kind

# A Service or an app label that covers more workloads stands for none of them.
MAX_TARGETS = 100
TOO_WIDE = f"selects more than {MAX_TARGETS} workloads"


def select(
    records: Mapping[str, ServiceRecord],
    labels: Mapping[str, Iterable[Labels]],
    routed: Callable[[Service], Service],
) -> dict[str, Service]:
    """`labels` holds the label sets of each workload's pods. `routed` completes a Service."""
    wanted = {pair for record in records.values() for pair in record.selector.items()}
    # For each label, a bit for every label set that has it, so that a selector is a few ANDs.
    carriers: defaultdict[tuple[str, str], int] = defaultdict(int)
    owners: list[str] = []
    for workload, label_sets in labels.items() if wanted else ():
        for each in label_sets:
            for pair in wanted.intersection(each.items()):
                carriers[pair] |= 1 << len(owners)
            owners.append(workload)

    @cache
    def selected_by(selector: Labels) -> tuple[str, ...] | None:
        left, found = -1 if selector else 0, set[str]()
        for pair in selector.items():
            left &= carriers[pair]
        while left and len(found) <= MAX_TARGETS:
            position = left.bit_length() - 1
            found.add(owners[position])
            left ^= 1 << position
        return tuple(sorted(found)) if len(found) <= MAX_TARGETS else None

    services = {}
    for key, record in sorted(records.items()):
        if record.stateful_set:
            named = f"{key.partition('/')[0]}/{record.stateful_set}"
            named = own if (own := key_with_kind(named, "StatefulSet")) in labels else named
            service = replace(record.service, workloads=(named,) if named in labels else ())
        elif (selected := selected_by(record.selector)) is None:
            service = replace(record.service, exempt=TOO_WIDE)
        else:
            service = replace(record.service, workloads=selected)
        services[key] = routed(service)
    return services
