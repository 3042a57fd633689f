"""Which column a title means, however it is spelt."""

import re
from collections.abc import Mapping, Sequence

_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_FILLERS = frozenset({"count", "number", "num", "no", "of", "in", "per"})
_SECONDS = frozenset({"s", "sec", "secs", "second", "seconds"})


class Titles:
    def __init__(
        self, columns: Mapping[str, Sequence[str]], units: Mapping[str, Mapping[str, str]]
    ) -> None:
        self.names = list(columns)
        titles = {title: key for key, others in columns.items() for title in (key, *others)}
        self._exact = {plain(title): (key, "") for title, key in titles.items()}
        self._loose = {
            _words(f"{title} {written}"): (key, unit)
            for title, key in titles.items()
            for written, unit in {"": "", **units.get(key, {})}.items()
        }

    def find(self, header: Sequence[str]) -> dict[int, tuple[str, str]]:
        """By position: the column, and the unit that the title gives it, if any.

        A title that only resembles a column's gives way to one that is the column's.
        """
        found = {i: one for i, title in enumerate(header) if (one := self._exact.get(plain(title)))}
        taken = {key for key, _ in found.values()}
        for index, title in enumerate(header):
            if (one := self._loose.get(_words(title))) and one[0] not in taken:
                found.setdefault(index, one)
        return found


def plain(title: str) -> str:
    return re.sub("[^a-z0-9]", "", title.lower())


def _words(title: str) -> str:
    """The same for `Replica count` and `replicas`, and for `Bytes/sec` and `bytes_per_second`."""
    words = (word.lower() for word in _WORD.findall(title))
    return "".join(
        "/s" if word in _SECONDS else word.removesuffix("s") if len(word) > 3 else word
        for word in words
        if word not in _FILLERS
    )
