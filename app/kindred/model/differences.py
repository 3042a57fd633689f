"""What differs between two versions of an immutable collection. Quick if they share most items."""

from collections.abc import Mapping, Sequence

from kindred.model.graph import Edge


def changed_keys(old: Mapping[str, object], new: Mapping[str, object]) -> set[str]:
    if old is new:
        return set()
    if list(old) == list(new):
        pairs = zip(new, old.values(), new.values(), strict=True)
        return {key for key, was, now in pairs if was is not now and was != now}
    changed = {key for key, now in new.items() if (was := old.get(key)) is not now and was != now}
    return changed | (old.keys() - new.keys())


def changed_edges(old: Sequence[Edge], new: Sequence[Edge]) -> tuple[list[Edge], list[Edge]]:
    """The objects that only the old has, and those that only the new has, in a graph's order."""
    gone: list[Edge] = []
    come: list[Edge] = []
    olds, news = iter(old), iter(new)
    was, now = next(olds, None), next(news, None)
    while was and now:
        if was is now:
            was, now = next(olds, None), next(news, None)
        elif (was.source, was.target) <= (now.source, now.target):
            gone.append(was)
            was = next(olds, None)
        else:
            come.append(now)
            now = next(news, None)
    return [*gone, was, *olds] if was else gone, [*come, now, *news] if now else come
