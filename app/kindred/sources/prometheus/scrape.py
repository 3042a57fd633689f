"""Node figures straight from each node's exporter, for a cluster with no Prometheus."""

import asyncio
import ipaddress
import math
import re
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import httpx

from kindred.model.node import Node
from kindred.sources.prometheus import nodes
from kindred.sources.prometheus.fetch import FetchError, fetch
from kindred.sources.prometheus.nodes import Figure, Figures

_AT_ONCE = 64
_CPU = "node_cpu_seconds_total"
_LINK = ("node_network_receive_bytes_total", "node_network_transmit_bytes_total")
_SPEED = "node_network_speed_bytes"
_DISK_TIME = "node_disk_io_time_seconds_total"
_DISK_BYTES = ("node_disk_read_bytes_total", "node_disk_written_bytes_total")
_TOTAL, _AVAILABLE = "node_memory_MemTotal_bytes", "node_memory_MemAvailable_bytes"
_COUNTERS = (_CPU, *_LINK, _DISK_TIME, *_DISK_BYTES, *nodes.PRESSURES.values())
# Every node's page is read at every poll. For one of 1,600 lines prometheus-client's parser takes
# 20 times the CPU (23 ms against 1.2), and nearly 4 times if it is given only the wanted lines.
_LINE = re.compile(
    "^({})({{[^\n]{{0,1000}}}})? +(\\S+)".format(
        "|".join((*_COUNTERS, _SPEED, _TOTAL, _AVAILABLE, *nodes.FREE_MEMORY))
    ),
    re.MULTILINE,
)
_DEVICE = re.compile(r'[{,]device="([^"]*)"')
_MODE = re.compile(r'[{,]mode="([^"]*)"')

# By metric and device. CPU time is the mean over the cores of the time spent waiting.
_Values: TypeAlias = dict[tuple[str, str], float]


class _Scrape(NamedTuple):
    at: float
    values: _Values


class Scraper:
    """Keeps each node's scrapes of the last `window` seconds, and takes rates across them."""

    def __init__(
        self, port: int, *, window: float, clock: Callable[[], float], timeout: float = 5.0
    ) -> None:
        self._port, self._window, self._clock, self._timeout = port, window, clock, timeout
        self._scrapes: dict[str, deque[_Scrape]] = {}

    def poll(self, targets: Iterable[Node]) -> tuple[dict[str, Figures], dict[str, str]]:
        """Figures and failures by node. Rates begin with a node's second scrape."""
        results = asyncio.run(self._scrape_all(list(targets)))
        self._scrapes = {name: self._scrapes.get(name, deque()) for name in results}
        figures, failures = {}, {}
        for name, result in results.items():
            if isinstance(result, str):
                failures[name] = result
                continue
            kept = self._scrapes[name]
            if kept and _restarted(kept[-1], result):
                kept.clear()
            kept.append(result)
            while len(kept) > 2 and kept[1].at <= result.at - self._window:
                kept.popleft()
            figures[name] = _figures(kept)
        return figures, failures

    async def _scrape_all(self, targets: list[Node]) -> dict[str, _Scrape | str]:
        turn = asyncio.Semaphore(_AT_ONCE)

        async def one(node: Node) -> _Scrape | str:
            if not (address := _address(node)):
                return "the node has no IP address"
            url = httpx.URL(scheme="http", host=address, port=self._port, path="/metrics")
            try:
                async with turn:
                    status, body = await fetch(http, url, timeout=self._timeout)
            except FetchError as error:
                return str(error)
            if status != 200:
                return f"HTTP {status}"
            values = _parse(body.decode(errors="replace"))
            return _Scrape(self._clock(), values) if values else "no node-exporter series"

        limits = httpx.Limits(max_keepalive_connections=0)
        async with httpx.AsyncClient(trust_env=False, limits=limits) as http:
            results = await asyncio.gather(*map(one, targets))
        return {node.name: result for node, result in zip(targets, results, strict=True)}


def _address(node: Node) -> str:
    """Its first private IP address, or else its first public one."""
    found = []
    for text in node.addresses:
        with suppress(ValueError):
            found.append(ipaddress.ip_address(text))
    return str(min(found, key=lambda address: address.is_global)) if found else ""


def _parse(page: str) -> _Values:
    values: _Values = {}
    cores = 0
    for metric, labels, text in _LINE.findall(page):
        try:
            value = float(text)
        except ValueError:
            continue
        device = found[1] if (found := _DEVICE.search(labels)) else ""
        virtual = nodes.VIRTUAL_DISKS if metric.startswith("node_disk") else nodes.VIRTUAL_LINKS
        if not 0 <= value < math.inf or re.fullmatch(virtual, device):
            continue
        if metric == _CPU:
            mode = found[1] if (found := _MODE.search(labels)) else ""
            if not re.fullmatch(nodes.IDLE_MODES, mode):
                continue
            cores += mode == "idle"
        values[metric, device] = values.get((metric, device), 0.0) + value
    waited = values.pop((_CPU, ""), None)
    return values | ({(_CPU, ""): waited / cores} if waited is not None and cores else {})


def _restarted(old: _Scrape, new: _Scrape) -> bool:
    # Linux lets iowait step back a little, so only a large fall is a restart.
    return new.at <= old.at or any(
        key[0] in _COUNTERS and value < old.values.get(key, 0.0) - 1
        for key, value in new.values.items()
    )


def _figures(scrapes: deque[_Scrape]) -> Figures:
    first, last = scrapes[0], scrapes[-1]

    def rates(*metrics: str) -> dict[str, float]:
        """By device, summed over the metrics."""
        found: dict[str, float] = {}
        for key in (last.values.keys() & first.values.keys()) if len(scrapes) > 1 else ():
            if key[0] in metrics:
                rate = max(last.values[key] - first.values[key], 0.0) / (last.at - first.at)
                found[key[1]] = found.get(key[1], 0.0) + rate
        return found

    memory = [share for one in scrapes if (share := _memory_used(one.values)) is not None]
    links = [
        (rate / (speed := last.values.get((_SPEED, link)) or nodes.LINK_SPEED), speed)
        for metric in _LINK
        for link, rate in rates(metric).items()
    ]
    moved = rates(*_DISK_BYTES)
    disks = [(busy, moved.get(disk, 0.0)) for disk, busy in rates(_DISK_TIME).items()]
    candidates = {
        "cpu": [max(1 - idle, 0.0) for idle in rates(_CPU).values()],
        "memory": [sum(memory) / len(memory)] if memory else [],
        "network": [share for share, _ in links],
        "link_speed": [max(links)[1]] if links else [],
        "storage": [busy for busy, _ in disks],
        "disk_bytes": [max(disks)[1]] if disks else [],
        **{f"pressure_{k}": list(rates(metric).values()) for k, metric in nodes.PRESSURES.items()},
    }
    return {name: Figure(max(found), last.at) for name, found in candidates.items() if found}


def _memory_used(values: _Values) -> float | None:
    parts = [_AVAILABLE] if (_AVAILABLE, "") in values else nodes.FREE_MEMORY
    if not values.get((_TOTAL, "")) or any((part, "") not in values for part in parts):
        return None
    return max(1 - sum(values[part, ""] for part in parts) / values[_TOTAL, ""], 0.0)
