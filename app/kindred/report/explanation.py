"""What `kindred explain` prints."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from kindred.formats.text_file import printable
from kindred.report.measured import load_words, usage_words
from kindred.report.wording import count

_Json: TypeAlias = Mapping[str, Any]

_ROWS = 15
_PODS = 50
_NAMED_NODES = 4


def show(found: _Json) -> None:
    warnings = [f"Warning: {found['warning']}"] if found.get("warning") else []
    for line in (*warnings, *(_workload(found) if "pods" in found else _pod(found))):
        print(printable(line))


def _workload(found: _Json) -> Iterator[str]:
    yield (
        f"{found['workload']} is a {found['kind']} with {found['ready']} of "
        f"{count(found['replicas'], 'replica')} Ready, on {count(len(found['nodes']), 'node')}. "
        f"Its scheduler is {found['scheduler']}."
    )
    for one in found["pending"]:
        what = count(one["replicas"], "replica") if one["replicas"] else "Its rollout"
        yield f"{what} held up. {_said(one['source'], one['message'])}"
    if pods := found["pods"][:_PODS]:
        yield ""
        rows = [
            (one["pod"].partition("/")[2], one["node"] or "", one["state"], _why(one))
            for one in pods
        ]
        yield from _table(["pod", "node", "state", "why"], rows)
    if found["total"] > len(pods):
        yield f"{found['total'] - len(pods):,} more pods are in -o json, or at /debug/pods."


def _why(pod: _Json) -> str:
    waits = f"{pod['waits']}. " if pod.get("waits") else ""
    return f"{waits}{pod['reason']}{' (recorded)' * (pod['basis'] == 'recorded')}"


def _pod(found: _Json) -> Iterator[str]:
    name, node, why, waits = found["pod"], found["node"], found["reason"], found.get("waits")
    slot, recorded = " (a planned slot)" * found["planned"], found["basis"] == "recorded"
    source = found.get("source", "kindred")
    if recorded:
        yield f"{name} {'went' if found['bound'] else 'was sent'} to {node}{slot}: {why}"
        end = " The pod has been deleted." * found.get("deleted", False)
        end = end or " The scheduler has not bound it yet." * (not found["bound"])
        yield f"Decided at {found['time']}.{end}"
    elif found["bound"]:
        yield f"{name} is on {node}: {why}"
    elif waits:
        yield f"{name} is Pending: {waits}"
        forecast = f"would go to {node}{slot}" if node else "fits nowhere"
        yield f"As of now, {name} {forecast}: {why}"
    else:
        yield f"{name} is Pending. {_said(source, why)}"
    if waits and found["bound"]:
        yield f"It is not running. {_said(source, waits)}"
    if usage := found.get("usage"):
        yield usage_words(usage)
    # No node is the answer to a gate, a claim or another scheduler.
    if node or waits or found.get("cause") == "unschedulable":
        yield from _candidates(found) if node else ()
        yield from _refusals(found["refused"])


def _said(source: str, message: str) -> str:
    return f"{'Cause' if source == 'kindred' else f'The {source} says'}: {message}"


def _candidates(found: _Json) -> Iterator[str]:
    if not (candidates := found["candidates"]):
        return
    measured, rows = any(each.get("load") for each in candidates), []
    for each in candidates[:_ROWS]:
        notes = ["planned slot"] * each["has_slot"] + ["no room"] * (not each["has_room"])
        notes.append("the best" if each is candidates[0] else each.get("comparison", ""))
        load = [load_words(each["load"])] if measured else []
        rows.append((each["node"], str(each["score"]), *load, "; ".join(notes)))
    yield ""
    then = found.get("scores_basis") == "recorded"
    yield "The nodes, as they were scored:" if then else "The nodes, as they would be scored now:"
    yield from _table(["node", "score", *["load now"] * measured, "compared with the best"], rows)
    if len(candidates) > _ROWS:
        yield f"{len(candidates) - _ROWS} more candidates are in -o json."


def _refusals(refused: Mapping[str, str]) -> Iterator[str]:
    by_cause: dict[str, list[str]] = {}
    for node, cause in refused.items():
        by_cause.setdefault(cause, []).append(node)
    if by_cause:
        yield from ("", "Ruled out, as of now:")
    for cause, nodes in by_cause.items():
        rest = len(nodes) - _NAMED_NODES
        yield f"  {cause}: {', '.join(nodes[:_NAMED_NODES])}" + f" and {rest} more" * (rest > 0)


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Nothing is cut or wrapped, so that a name can be copied whole."""
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    for row in (titles, *rows):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
