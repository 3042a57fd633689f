"""Snapshots that cost what has changed since the last, by generations as in kube-scheduler."""

from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any, Literal

Field = Literal["nodes", "workloads", "pods", "namespaces", "quotas"]

# Past this many changes, copying everything is quicker than going through them.
MAX_CHANGES = 20_000


class SnapshotBuffer:
    """One reader's copy, which each of its snapshots updates in place."""

    def __init__(self) -> None:
        self.generation = -1
        self.fields: dict[str, dict[str, Any]] = {}


class ChangeLog:
    def __init__(self) -> None:
        # It counts every change.
        self.generation = 0
        self._latest: deque[tuple[Field, str]] = deque(maxlen=MAX_CHANGES)

    def note(self, field: Field, key: str) -> None:
        self._latest.append((field, key))
        self.generation += 1

    def note_everything(self) -> None:
        self._latest.clear()
        self.generation += 1

    def update(self, buffer: SnapshotBuffer, live: Mapping[str, dict[str, Any]]) -> None:
        behind = self.generation - buffer.generation
        if behind > len(self._latest):
            buffer.fields = {field: objects.copy() for field, objects in live.items()}
        else:
            for field, key in reversed(list(islice(reversed(self._latest), behind))):
                if key in live[field]:
                    buffer.fields[field][key] = live[field][key]
                else:
                    buffer.fields[field].pop(key, None)
        buffer.generation = self.generation
