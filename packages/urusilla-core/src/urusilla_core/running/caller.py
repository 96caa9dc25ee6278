"""Drives one script with live calls: reserve, journal, send, settle, and retry within budget."""

import asyncio
import random
import time
from collections import Counter
from functools import partial
from typing import Any

from urusilla_core.base.errors import ClientRefused, RunStopped
from urusilla_core.chat.types import end_of_history
from urusilla_core.running import trouble
from urusilla_core.running.budget import Budget
from urusilla_core.running.clients import AgentSlot, ClientKey, Clients, client_key, wanted_request
from urusilla_core.running.journal.entries import RETRYABLE, STOPS_THE_RUN, Call, Excused, Settled
from urusilla_core.running.journal.index import charged, final_outcome
from urusilla_core.running.journal.writer import Writer
from urusilla_core.running.scripts.asks import Ask, Playback
from urusilla_core.running.scripts.replay import Job
from urusilla_core.running.wire import requests, wiretap
from urusilla_core.study import prompts
from urusilla_core.study.bounds import Spend
from urusilla_core.study.estimate_file import Estimator
from urusilla_core.study.plan import Plan

_LONGEST_WAIT_S = 600


class Halted(Exception):
    """The run is stopping, so this job starts no further call."""


class Caller:
    def __init__(
        self, plan: Plan, writer: Writer, budget: Budget, clients: Clients, estimator: Estimator
    ) -> None:
        self.plan = plan
        self.journal = writer.journal
        self._writer = writer
        self.budget = budget
        self._clients = clients
        self._estimator = estimator
        self._pacer = Pacer(plan.terms.requests_per_minute)
        self.in_flight: set[asyncio.Task[Any] | None] = set()
        self.halted = False
        self._throttled_at = 0
        self._watchdogs = [trouble.Watchdog(plan, writer.journal) for _ in plan.callees]
        for attempt in writer.journal.replies():
            self._watchdogs[attempt.call.receiver].see(attempt)

    def excuse_failures(self) -> tuple[bool, str | None]:
        """Whether any failure was the provider's own, and if it still fails, what to say."""
        journal = self.journal
        calls, reason = trouble.review(self.plan, journal)
        calls = [call for call in calls if call > max(journal.looks, default=0)]  # a look is final
        if calls:
            self._writer.append(Excused(tuple(calls)))
            self.budget.spent = charged(journal.attempts.values(), self.plan.callees)
        return bool(calls), reason

    async def play(self, job: Job[Any]) -> None:
        """Steps that the journal holds are replayed from it, and never sent again."""
        slots: dict[ClientKey, AgentSlot] = {}
        playback = Playback(job.script())
        while ask := playback.ask:
            attempts = self.journal.step(job.key, playback.step)
            if reply := final_outcome(attempts, self.plan.retries):
                playback.answer(reply)
                continue
            key = client_key(job.receiver, job.arm, ask)
            if key not in slots or ask.purpose == "write":  # each message has a fresh sender
                slots[key] = AgentSlot(self._clients.connections[key])
            await self._attempt(job, playback.step, ask, slots[key])

    async def _attempt(self, job: Job[Any], step: int, ask: Ask, slot: AgentSlot) -> None:
        if self.halted:
            raise Halted
        plan, journal, task = self.plan, self.journal, asyncio.current_task()
        model = plan.callees[receiver := ask.receiver(job.receiver)]
        worst = ask.reservation(plan, model)
        seq = None

        async def admit(_: requests.Seen) -> int | None:
            nonlocal seq
            await self._pacer.turn()
            if self.halted:
                return None
            digest = ask.digest()  # the request has just been checked against it
            cost = worst.cost if plan.priced else None
            call = Call(job.key, step, receiver, digest, worst.tokens, cost, self._estimate(ask))
            seq = self._writer.append(call).seq
            self.in_flight.add(task)
            await self._writer.sync()
            return seq

        watch = wiretap.Watch(wanted_request(plan, model, ask), admit, self._writer.append)
        await self.budget.hold(worst)
        try:
            await wiretap.watched(watch, partial(slot.send, watch.wanted))
        except ClientRefused as refusal:
            raise ClientRefused(f"The client was refused at {job.key}: {refusal}.") from None
        finally:
            self.in_flight.discard(task)
            self.budget.settle(worst, journal.attempts[seq].charge(model) if seq else Spend())
        if watch.settled:
            self._writer.sync_soon()
            await self._react(job, step, watch.settled, watch.retry_after)

    async def _react(self, job: Job[Any], step: int, settled: Settled, wait: float | None) -> None:
        attempts = self.journal.step(job.key, step)
        # Requests that were in flight together meet a rate limit together, and count as one.
        is_same_burst = settled.outcome == "throttled" and settled.call <= self._throttled_at
        if settled.outcome == "throttled" and not is_same_burst:
            self._throttled_at = self.journal.entries
        receiver = attempts[-1].call.receiver
        is_too_many = not is_same_burst and self._watchdogs[receiver].see(attempts[-1])
        if is_too_many or settled.outcome in STOPS_THE_RUN:
            raise RunStopped(trouble.diagnosis(self.plan.callees[receiver], settled))
        is_final = final_outcome(attempts, self.plan.retries) is not None
        if settled.outcome not in RETRYABLE:
            self._pacer.succeeded()
        elif not self.halted:
            if wait is not None and wait > _LONGEST_WAIT_S:
                self._writer.append(Excused((settled.call,)))
                raise RunStopped(
                    f"The provider asks for a pause of {wait / 60:.0f} minutes ({settled.error})."
                )
            pause = (
                backoff(max(sum(each.uses_a_try for each in attempts), 1)) if wait is None else wait
            )
            if settled.outcome == "throttled":
                self._pacer.throttled(pause)
            elif not is_final:
                await asyncio.sleep(pause)

    def _estimate(self, ask: Ask) -> dict[str, int] | None:
        resent = end_of_history(ask.context)
        texts = [
            ("history" if index <= resent and message.role != "system" else part.kind, part.text)
            for index, message in enumerate(ask.context)
            for part in message.parts
        ]
        texts += [("history", text) for each in ask.context for text in each.tool_call_texts()]
        if definitions := prompts.tools_text(ask.offer):
            texts.append(("tools", definitions))
        parts: Counter[str] = Counter()
        for kind, text in (*texts, *ask.prompt.parts):
            if (count := self._estimator(text)) is None:
                return None
            parts[kind] += count
        return dict(parts)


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
