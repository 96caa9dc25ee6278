"""When the next request may leave. A rate limit slows the whole run, not just the call it hit."""

import asyncio
import random
import time

_FIRST_BACKOFF_S = 0.5
_LONGEST_BACKOFF_S = 30.0
_THROTTLED_GAP_S = (0.02, 1.0)
_RECOVERY = 0.9


def backoff(failures: int) -> float:
    return min(_FIRST_BACKOFF_S * 2.0 ** (failures - 1), _LONGEST_BACKOFF_S) * random.uniform(
        1, 1.25
    )


class Pacer:
    def __init__(self, requests_per_minute: float | None) -> None:
        self._fixed_gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._throttled_gap = 0.0
        self._next_at = 0.0
        self._queue = asyncio.Lock()

    async def turn(self) -> None:
        async with self._queue:
            while (wait := self._next_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._next_at = time.monotonic() + max(self._fixed_gap, self._throttled_gap)

    def throttled(self, pause: float) -> None:
        """Pause everything, then space requests out so that they do not return in one burst."""
        now = time.monotonic()
        if self._next_at <= now + max(self._fixed_gap, self._throttled_gap):
            least, most = _THROTTLED_GAP_S
            self._throttled_gap = min(max(2 * self._throttled_gap, least), most)
        self._next_at = max(self._next_at, now + pause)

    def succeeded(self) -> None:
        self._throttled_gap *= _RECOVERY if self._throttled_gap > 0.001 else 0
