"""Those who only look at Kindred: Prometheus, and a browser with the page open."""

import threading
from collections.abc import Callable

import httpx
from prometheus_client.parser import text_string_to_metric_families

_SCRAPE_SECONDS, _PAGE_SECONDS = 15, 2


class Onlookers:
    """They look from `__enter__` to `__exit__`."""

    def __init__(self, url: str) -> None:
        self._http = httpx.Client(base_url=url, trust_env=False, timeout=600)
        self._done, self._tag, self._pages = threading.Event(), "", 0
        self._threads = [
            threading.Thread(target=self._repeat, args=each)
            for each in ((self._scrape, _SCRAPE_SECONDS), (self._follow_page, _PAGE_SECONDS))
        ]

    def __enter__(self) -> None:
        for thread in self._threads:
            thread.start()

    def __exit__(self, *_: object) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join()

    def work_done(self) -> dict[str, int]:
        """By each part that is meant to be on."""
        counts = {
            (sample.name, sample.labels.get("result")): int(sample.value)
            for family in text_string_to_metric_families(self._scrape())
            for sample in family.samples
            if family.type == "counter"
        }
        routed = (counts["kindred_routing_changes_total", way] for way in ("nearer", "back"))
        return {
            "Services routed": sum(routed),
            "deletion costs written": counts["kindred_deletion_cost_writes_total", "written"],
            "rebalancer's rounds": self._http.get("/debug/rebalance").json()["rounds"],
            "pods moved": counts["kindred_rebalance_moves_total", "moved"],
            "versions of the page": self._pages,
        }

    def _repeat(self, look: Callable[[], object], seconds: float) -> None:
        while not self._done.wait(seconds):
            look()

    def _scrape(self) -> str:
        return self._http.get("/metrics").raise_for_status().text

    def _follow_page(self) -> None:
        self._http.get("/debug/page/status").raise_for_status()
        reply = self._http.get("/debug/page", headers={"If-None-Match": self._tag})
        if reply.status_code != httpx.codes.NOT_MODIFIED:
            self._tag, self._pages = reply.raise_for_status().headers["ETag"], self._pages + 1
