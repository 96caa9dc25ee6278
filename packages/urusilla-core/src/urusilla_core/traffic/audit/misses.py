"""What a log's cache misses cost, and why: above all, where calls stop repeating a prefix."""

import math
import os
from collections import Counter, OrderedDict, defaultdict

from urusilla_core.base import canonical
from urusilla_core.base.masking import masked
from urusilla_core.chat import Message, Request
from urusilla_core.chat.caching import HOUR
from urusilla_core.chat.types import definitions_text, end_of_history
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.traffic.audit.result import Break, MissCause
from urusilla_core.traffic.priced import PricedCall, Tally

_MOST_OPEN_CONVERSATIONS = 300
_LEAST_CALLS, _LEAST_SHARE = 2, 0.02  # fewer are a new version of the prompt, not a habit
_COUNTING_ERROR = 1.2
_BEFORE, _AFTER = 30, 40  # characters shown around the first difference


class Misses:
    def __init__(self) -> None:
        self.lost: dict[MissCause, float] = defaultdict(float)
        self._latest: dict[tuple[str, str | None], Request] = {}  # by agent and model
        self._by_ending: OrderedDict[int, Request] = OrderedDict()
        self._calls: Counter[str] = Counter()
        self._counts: Counter[tuple[str, str]] = Counter()
        self._lost: dict[tuple[str, str], Tally] = defaultdict(Tally)  # that mending would save
        self._examples: dict[tuple[str, str], tuple[str, str, str]] = {}

    def add(self, priced: PricedCall) -> None:
        call, request = priced.call, priced.call.request
        messages, at = request.messages, math.floor(priced.reach.repeated) - 1
        earlier, last_turn = self._latest.get((call.agent, call.model)), end_of_history(messages)
        part = None
        before = self._by_ending.get(_ending(call, last_turn))  # in its own conversation
        if before and before.tools != request.tools and at < last_turn:
            part, earlier = "tools", before
        elif at < 0 and request.tools:
            part = "tools"
        elif at <= 0 and messages[0].role == "system" and len(messages) > 1:
            part = "system" if earlier and earlier.tools == request.tools else None
        elif max(at, 0) < last_turn:
            is_kept = before and before.messages == messages[: len(before.messages)]
            earlier = None if is_kept else before
            part = "system" if messages[max(at, 0)].role == "system" else "history"
        missed = priced.lost_before(priced.reach.repeated)
        if missed.cost > 0:
            self.lost[_cause(priced)] += missed.cost
        if part and earlier:
            self._counts[call.agent, part] += 1
            sent_before = max(1 + max(last_turn, 1), priced.reach.repeated)
            lost = priced.lost_before(sent_before).minus(missed)
            self._lost[call.agent, part].add(lost)
            if lost.cost > 0:
                self.lost["changed-prefix"] += lost.cost
            if (call.agent, part) not in self._examples:
                self._examples[call.agent, part] = _example(part, earlier, request)
        self._calls[call.agent] += 1
        self._latest[call.agent, call.model] = request
        self._by_ending[_ending(call, len(messages))] = request
        if len(self._by_ending) > _MOST_OPEN_CONVERSATIONS:
            self._by_ending.popitem(last=False)

    def breaks(self, logged: Tally, *, is_priced: bool) -> list[Break]:
        found = []
        for (agent, part), calls in self._counts.most_common():
            if calls >= max(_LEAST_CALLS, _LEAST_SHARE * self._calls[agent]):
                lost, example = self._lost[agent, part], self._examples[agent, part]
                cost = round(lost.cost, 6) + 0.0 if is_priced else None
                found.append(Break(agent, part, calls, *example, lost.percent_of(logged), cost))
        return sorted(
            found, key=lambda each: -each.input_cost_percent if each.cost is None else -each.cost
        )


def _cause(priced: PricedCall) -> MissCause:
    """Of a miss of text that was sent before, to the letter."""
    reach, bill = priced.reach, priced.bill
    if priced.rule.needs_marks:
        stored = (bill.cached or 0) + (bill.written or 0)
        if not (stored or reach.stored):
            return "no-marks" if abs(reach.waited) <= HOUR else "expired"
        system = priced.layout.end_of_system()
        # The provider's counts tell where a mark stood that the log has dropped.
        is_short = bill.written == 0 or stored <= _COUNTING_ERROR * priced.billed_before(system)
        if reach.stored <= system < reach.repeated and (reach.stored or is_short):
            return "system-only"
    return "expired" if reach.recent < reach.repeated else "unknown"


def _ending(call: LoggedCall, end: int) -> int:
    """By which the next call of a conversation finds this one. A result's text may change."""
    last = call.request.messages[max(end - 2, 0) : end]
    said = [each.tool_call_id or (each.text, *[c.id for c in each.tool_calls]) for each in last]
    return hash((call.agent, *said))


def _example(part: str, earlier: Request, request: Request) -> tuple[str, str, str]:
    """The cause, and the texts around the first difference."""
    if part == "tools" and not (earlier.tools and request.tools):
        names = (", ".join(each.tool_names) or "no tools" for each in (earlier, request))
        return (
            "some calls leave the tools out, as AutoGen's `reflect_on_tool_use` does",
            *_difference(*names),
        )
    if part == "tools":
        if earlier.tool_names == request.tool_names:
            texts = definitions_text(earlier.tools), definitions_text(request.tools)
            return "a tool's definition changes", *_difference(*texts)
        is_shuffled = sorted(earlier.tool_names) == sorted(request.tool_names)
        cause = "the tools come in another order" if is_shuffled else "other tools are offered"
        return cause, *_difference(", ".join(earlier.tool_names), ", ".join(request.tool_names))
    pairs = zip(earlier.messages, request.messages, strict=False)
    was, now = next((pair for pair in pairs if pair[0] != pair[1]), (Message(""), Message("")))
    cause = "the system prompt changes"
    if part == "history":
        has_moved = now in earlier.messages
        cause = (
            "old messages drop out, as in a sliding window"
            if has_moved
            else "an old message changes"
        )
    return cause, *_difference(_said(was), _said(now))


def _said(message: Message) -> str:
    return " ".join([message.text, *(f"{c.name}({c.arguments})" for c in message.tool_calls)])


def _difference(*texts: str) -> tuple[str, str]:
    safe = [masked(text) for text in texts]
    at = len(os.path.commonprefix(safe))  # noqa: RUF071 (these are texts, not paths)
    was, now = (canonical.one_line(text[max(at - _BEFORE, 0) : at + _AFTER]) for text in safe)
    return was, now
