"""Ceilings. A call's worst case is held before it is sent, at any concurrency."""

import asyncio
from collections.abc import Callable

from urusilla_core.base.errors import RunStopped
from urusilla_core.study.bounds import Spend
from urusilla_core.study.plan import Terms


class Budget:
    def __init__(self, terms: Terms, call_cap: int, spent: Spend, earlier: Spend) -> None:
        self._terms, self._call_cap, self._earlier = terms, call_cap, earlier
        self._held = self._earmarked = Spend()
        self._changed = asyncio.Event()
        self.spent = spent

    def _crossed(self, more: Spend) -> str | None:
        total, shared = self.spent + more, self._terms.shared_ceilings
        if own := total.crosses(self._terms.ceilings):
            return f"the ceiling {own}"
        if shared and (pooled := (total + self._earlier).crosses(shared)):
            return f"the shared ceiling {pooled}"
        return None

    async def earmark(self, worst: Spend, room: Callable[[], Spend]) -> None:
        """Admit a matched set. Near a ceiling sets run one at a time, so few are left unmatched."""
        while self._earmarked.calls and self._crossed(self._earmarked + worst):
            await self._changed.wait()
        if crossed := self._crossed(room()):
            raise _no_room(crossed)
        self._earmarked += worst

    def unmark(self, worst: Spend) -> None:
        self._earmarked -= worst
        self._wake()

    async def hold(self, worst: Spend) -> None:
        while crossed := self._crossed(self._held + worst):
            if not self._held.calls:
                raise _no_room(crossed)
            await self._changed.wait()
        if self.spent.calls + self._held.calls >= self._call_cap:
            raise RunStopped(
                f"The approval covers {self._call_cap:,} calls, and failed attempts have used up "
                "what was left. To approve the rest, raise `retries` under [limits], run preflight "
                "and approve the new code. Finished calls are reused."
            )
        self._held += worst

    def settle(self, worst: Spend, charge: Spend) -> None:
        self._held -= worst
        self.spent += charge
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _no_room(ceiling: str) -> RunStopped:
    return RunStopped(
        f"The next calls might cross {ceiling}. To go on, raise it, run preflight and approve the "
        "new code."
    )
