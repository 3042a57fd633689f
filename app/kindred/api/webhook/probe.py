"""Whether a pod that names Kindred would be scheduled. A pod cannot change its scheduler later."""

import asyncio
import math
import time

import httpx

from kindred.kube.lease import Leadership

# A burst of pods shares one answer.
_FRESH_SECONDS = 0.1
_TIMEOUT_SECONDS = 1.0


class SchedulerProbe:
    """Called on the event loop only.

    The Lease shows that some scheduler works, but outlives its holder by seconds. So the one in
    this pod must answer too: it leads, or else takes over once the holder is gone.
    """

    def __init__(self, leadership: Leadership, url: str) -> None:
        self._leadership, self._url = leadership, url
        # kube-scheduler signs its own certificate. As with a kubelet's probe, no secret is sent.
        self._http = httpx.AsyncClient(verify=False, trust_env=False)
        self._answer: asyncio.Task[bool] | None = None
        self._stale_at = 0.0

    async def __call__(self) -> bool:
        if not self._leadership.held:
            return False
        if self._answer is None or time.monotonic() > self._stale_at:
            self._answer, self._stale_at = asyncio.create_task(self._ask()), math.inf
        return await asyncio.shield(self._answer)

    async def _ask(self) -> bool:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return (await self._http.get(self._url)).is_success
        except (httpx.HTTPError, TimeoutError):
            return False
        finally:
            self._stale_at = time.monotonic() + _FRESH_SECONDS
