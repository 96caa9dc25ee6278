"""Finds where calls stop repeating an earlier prefix, which is where a cache stops paying."""

import os
from collections import Counter

from urusilla_core.base import canonical
from urusilla_core.chat import Message, Request
from urusilla_core.chat.prices import AT_A_TENTH, Prices
from urusilla_core.chat.types import definitions_text, end_of_history
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.masking import masked
from urusilla_core.traffic.audit.candidates import Bill, cost_saving_percent
from urusilla_core.traffic.audit.result import Break
from urusilla_core.traffic.prefix_cache import Match, cached_tokens

_MOST_OPEN_CONVERSATIONS = 300
_LEAST_CALLS, _LEAST_SHARE = 2, 0.02  # fewer are a new version of the prompt, not a habit
_BEFORE, _AFTER = 30, 40  # characters shown around the first difference


class Breaks:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, str | None], Request] = {}  # by agent and model
        self._by_ending: dict[int, Request] = {}
        self._calls: Counter[str] = Counter()
        self._counts: Counter[tuple[str, str]] = Counter()
        self._missed: Counter[tuple[str, str]] = Counter()  # tokens that a cache would have held
        self._examples: dict[tuple[str, str], tuple[str, str, str]] = {}

    def add(self, call: LoggedCall, blocks: list[int], match: Match) -> None:
        """`blocks` are the tokens of its definitions and messages."""
        request, messages, repeated = call.request, call.request.messages, match.repeated
        earlier, at = self._latest.get((call.agent, call.model)), repeated - len(request.tools)
        last_turn = end_of_history(message.role for message in messages)
        part = None
        if earlier and at < 0:
            part = "tools"
        elif earlier and at == 0 and messages[0].role == "system" and len(messages) > 1:
            part = "system" if earlier.tools == request.tools else None
        elif at < last_turn and (earlier := self._by_ending.get(_ending(call, last_turn))):
            part = "system" if messages[at].role == "system" else "history"
        if part and earlier:
            self._counts[call.agent, part] += 1
            sent_before = sum(blocks[: len(request.tools) + max(last_turn, 1)])
            # A provider's cache can end inside a message, and so hold more than our rule does.
            held = max(cached_tokens(sum(blocks[:repeated])), _cached_share(call) * sum(blocks))
            missed = cached_tokens(sent_before) - held
            self._missed[call.agent, part] += round(match.hit_rate * max(missed, 0))
            if (call.agent, part) not in self._examples:
                self._examples[call.agent, part] = _example(part, earlier, request)
        self._calls[call.agent] += 1
        self._latest[call.agent, call.model] = request
        self._by_ending[_ending(call, len(messages))] = request
        if len(self._by_ending) > _MOST_OPEN_CONVERSATIONS:
            del self._by_ending[next(iter(self._by_ending))]

    def found(self, bill: Bill, prices: Prices | None) -> list[Break]:
        found, used = [], prices or AT_A_TENTH
        for (agent, part), calls in self._counts.most_common():
            if calls >= max(_LEAST_CALLS, _LEAST_SHARE * self._calls[agent]):
                mended = Bill(bill.tokens, bill.cached + self._missed[agent, part])
                share = cost_saving_percent(mended, bill, used)
                cost = round(bill.cost(used) - mended.cost(used), 6) if prices else None
                found.append(Break(agent, part, calls, *self._examples[agent, part], share, cost))
        return found


def _cached_share(call: LoggedCall) -> float:
    usage = call.response.usage
    return usage.cached / usage.prompt if usage.cached and usage.prompt else 0


def _ending(call: LoggedCall, end: int) -> int:
    """By which the next call of a conversation finds this one. A result's text may change."""
    last = call.request.messages[max(end - 2, 0) : end]
    said = [each.tool_call_id or (each.text, *[c.id for c in each.tool_calls]) for each in last]
    return hash((call.agent, *said))


def _example(part: str, earlier: Request, request: Request) -> tuple[str, str, str]:
    """The cause, and the texts around the first difference."""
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
