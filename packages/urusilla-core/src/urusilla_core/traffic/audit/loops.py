"""Finds the calls that a conversation makes after it has stopped getting anywhere."""

import re
from collections import Counter

from urusilla_core.base import canonical
from urusilla_core.base.masking import masked
from urusilla_core.chat import Message
from urusilla_core.traffic.audit.reread import Thread, mark_of
from urusilla_core.traffic.audit.result import Loops
from urusilla_core.traffic.priced import PricedCall

_TIMES = 3
_TURN = re.compile(r"(?m)^[\w-]{1,64}: ?(.*)$")  # in a manager's one message
_HANDOFF = "Transferred to "  # AutoGen's own words, at each turn of a swarm


class LoopFinder:
    """A call is in a loop if its newest message is empty, or stands there for the third time."""

    def __init__(self) -> None:
        self._calls = 0
        self._idle = 0
        self._cost = 0.0
        self._examples: Counter[tuple[str, str, str | None]] = Counter()
        # Of the latest request, which the next may go on from.
        self._times: Counter[int] = Counter()
        self._asked: dict[str | None, tuple[str, str]] = {}  # by a tool call's id

    def add(self, priced: PricedCall, thread: Thread, caller: str) -> None:
        call, messages = priced.call, priced.call.request.messages
        if not priced.layout.first_new:
            self._times, self._asked = Counter(), {}
        for message in messages[priced.layout.first_new :]:
            self._asked |= {each.id: (each.name, each.arguments) for each in message.tool_calls}
            self._times[self._mark(message)] += 1
        if (said := self._repeated(messages, thread)) is not None:
            self._calls += 1
            self._cost += priced.cost
            reply = call.response.message
            self._idle += bool(not said or (reply and mark_of(reply) in thread.replies))
            if len(self._examples) < 1000:
                shown = canonical.one_line(canonical.clip(masked(said[:2000]), 60))
                self._examples[caller, shown, call.framework] += 1

    def _mark(self, message: Message) -> int:
        """A result is a repeat only as the answer to the same call."""
        return hash((message.text.strip(), self._asked.get(message.tool_call_id)))

    def _repeated(self, messages: tuple[Message, ...], thread: Thread) -> str | None:
        if len(messages) == 1:
            turns = [each.strip() for each in _TURN.findall(messages[0].text.partition("\n\n")[2])]
            is_repeat = len(turns) >= _TIMES and turns[-1] and turns.count(turns[-1]) >= _TIMES
            return turns[-1] if is_repeat and thread.replies else None
        said = [each for each in messages[-3:] if each.role != "system"]
        if len(said) > 1 and messages[-1] is said[-1] and thread.is_a_closing_prompt(said[-1]):
            said.pop()
        if not said or said[-1].has_media or said[-1].tool_calls:
            return None
        newest, text = said[-1], said[-1].text.strip()
        is_empty = not text and newest.role == "user"
        is_repeat = self._times[self._mark(newest)] >= _TIMES and not text.startswith(_HANDOFF)
        return text if is_empty or is_repeat else None

    def result(self, *, is_priced: bool) -> Loops:
        example = self._examples.most_common(1)[0][0] if self._examples else (None, None, None)
        return Loops(self._calls, round(self._cost, 6) if is_priced else None, self._idle, *example)
