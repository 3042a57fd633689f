"""What dumps and support bundles hold besides objects: logs, messages and redactions."""

import re
from collections import Counter
from pathlib import Path

from kindred.sources.kubernetes.decode.kinds import KINDS, Kind

_LOG_START = re.compile(r"^==== START (logs for [^\n]{1,700} ====)[ \t]*$", re.MULTILINE)
_REMARKS = "Cluster info dumped to |No resources found|Warning: "
_FAILURES = r"Error from server|error: |Unable to connect to the server|E[0-9]{4} [0-9:.]{8}"
_MESSAGE = re.compile(rf"^(?:{_REMARKS}|({_FAILURES})).*", re.MULTILINE)
_REDACTED = re.compile(r"\*{3}HIDDEN\*{3}|REDACTED|[<\[]redacted[>\]]|: [\"']?\*{5}")
# In place of a whole value, where it is valid neither in JSON nor in YAML.
_BARE = re.compile(
    r"(?<=[:-] )(\*{3}[A-Z]{0,20}\*{0,40}|[<\[]?REDACTED[>\]]?)(?=,?$)", re.MULTILINE
)
_BY_PLURAL = {kind.plural: kind for kind in KINDS.values()}
_BY_PLURAL |= {"pvs": KINDS["PersistentVolume"], "pvcs": KINDS["PersistentVolumeClaim"]}
_BY_PLURAL |= {"ingress": KINDS["Ingress"], "resourcequota": KINDS["ResourceQuota"]}
_USED_KIND = re.compile(rf"""\bkind["']?\s?:\s{{0,9}}["']?({"|".join(KINDS)}|)(List)?(?<=\w)\b""")


def objects_only(text: str) -> tuple[str, list[tuple[int, str]]]:
    """Without the logs of `kubectl cluster-info dump`, or kubectl's messages. Lines stay put.

    Also gives each line that shows that the dump is incomplete, and why.
    """
    pieces, position, problems = [], 0, []
    while start := _LOG_START.search(text, position):
        # A log need not end with a line break, so its end may be in the middle of a line.
        marker = f"==== END {start[1]}"
        found = text.find(marker, start.end())
        end = len(text) if found < 0 else found + len(marker)
        pieces += [text[position : start.start()], "\n" * text.count("\n", start.start(), end)]
        position = end
        if found < 0:
            line = text.count("\n", 0, start.start()) + 1
            problems.append((line, "the dump ends inside this log, so objects may be missing"))
    text = "".join([*pieces, text[position:]])
    if failure := next((one for one in _MESSAGE.finditer(text) if one[1]), None):
        line = text.count("\n", 0, failure.start()) + 1
        problems.append((line, "kubectl reported an error here, so objects may be missing"))
    text = _MESSAGE.sub("", text)
    return _BARE.sub('"***HIDDEN***"', text) if is_redacted(text) else text, problems


def count_lists(text: str) -> Counter[str]:
    """Of the lists that `kubectl cluster-info dump` writes, even where they are empty."""
    kinds = ("NodeList", "PodList", "ReplicationControllerList")
    return Counter({kind: text.count(f'"{kind}"') + text.count(f": {kind}\n") for kind in kinds})


def lacks_namespaces(lists: Counter[str]) -> bool:
    """Every cluster has at least four."""
    return all(lists.values()) and 0 < lists["PodList"] < 4


def is_redacted(text: str) -> bool:
    return bool(_REDACTED.search(text))


def names_used_kind(text: str) -> bool:
    """Whether text that cannot be parsed was meant to hold objects that Kindred reads."""
    return bool(_USED_KIND.search(text))


def kind_by_path(path: Path) -> Kind | None:
    """Bundles made with a Go client leave the kind out, and name the file or its folder for it."""
    names = (re.sub("[-_]", "", name.lower()) for name in (path.parent.name, path.stem))
    return next((_BY_PLURAL[name] for name in names if name in _BY_PLURAL), None)
