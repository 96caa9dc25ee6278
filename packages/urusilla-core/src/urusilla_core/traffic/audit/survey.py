"""Finds what changes from call to call and need not: the order of tools, and lines of a prompt."""

import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any

from urusilla_core.base.masking import masked
from urusilla_core.runtime.calls import UNNAMED, LoggedCall

_AHEAD = 64  # calls, so that a short log is priced with all that it shows
_MOST_AGENTS, _PROMPTS_EACH = 1000, 8
_MOST_CHANGED_LINES, _MOST_STARTS = 3, 8
_LONGEST_LINE = 300  # characters; a longer one is more of the prompt than a clock
_LEAST_CHANGES = 2  # one is a new version of the prompt, not a habit
# A line's label ends at a colon, or else before its first figure or name of a day or a month.
_END_OF_LABEL = re.compile(
    r"(?<=[:=\uff1a>])|\d|\b(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat"
    r"|Sun|(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6})\b|\w*\Z"
)


class Survey:
    def __init__(self) -> None:
        self.shuffling: set[str] = set()  # agents whose tools come in more than one order
        self._with_tools: set[str] = set()
        self._orders: dict[tuple[str, frozenset[str]], list[str]] = {}
        self._prompts: dict[str, deque[str]] = {}
        self._changes: Counter[str] = Counter()

    def ahead_of(self, calls: Iterable[LoggedCall]) -> Iterator[LoggedCall]:
        waiting: deque[LoggedCall] = deque()
        for call in calls:
            if len(self._orders) + len(self._prompts) > 4 * _MOST_AGENTS:
                self._orders, self._prompts = {}, {}
            self._see_tools(call)
            self._see_prompt(call)
            waiting.append(call)
            if len(waiting) > _AHEAD:
                yield waiting.popleft()
        yield from waiting

    @property
    def move_lines(self) -> list[str]:
        found = [start for start, count in self._changes.items() if count >= _LEAST_CHANGES]
        return found[:_MOST_STARTS]

    def tool_order(self) -> dict[str, Any]:
        """Settings that sort the tools of just those agents: the others' order may matter."""
        if UNNAMED in self.shuffling or (self.shuffling and self.shuffling == self._with_tools):
            return {"tool_order": "sorted"}
        tables = {agent: {"tool_order": "sorted"} for agent in sorted(self.shuffling)}
        return {"agents": tables} if tables else {}

    def _see_tools(self, call: LoggedCall) -> None:
        if len(names := call.request.tool_names) > 1:
            self._with_tools.add(call.agent)
            if self._orders.setdefault((call.agent, frozenset(names)), names) != names:
                self.shuffling.add(call.agent)

    def _see_prompt(self, call: LoggedCall) -> None:
        texts = [
            t for each in call.request.messages[:2] if each.role == "system" for t in each.texts
        ]
        earlier = self._prompts.setdefault(call.agent, deque(maxlen=_PROMPTS_EACH))
        if (prompt := "\n".join(texts)) and prompt not in earlier:
            found = (_changing_starts(each, prompt) for each in earlier)
            self._changes.update(next(filter(None, found), ()))
            earlier.appendleft(prompt)


def _changing_starts(earlier: str, prompt: str) -> list[str]:
    """None unless the two are one prompt, with a few lines that can be told by how they start."""
    old, new = ([line.lstrip() for line in each.split("\n")] for each in (earlier, prompt))
    if len(old) != len(new):
        return []
    changed = [(was, now) for was, now in zip(old, new, strict=True) if was != now]
    if len(changed) > min(_MOST_CHANGED_LINES, len(new) - 1):
        return []
    starts = []
    for was, now in changed:
        shared = os.path.commonprefix([was, now])  # noqa: RUF071 (these are texts, not paths)
        start = _END_OF_LABEL.split(shared, 1)[0].strip()
        is_its_own = sum(line.startswith(start) for line in new) == 1
        if not (start and is_its_own and len(now) <= _LONGEST_LINE and masked(start) == start):
            return []
        starts.append(start)
    return starts
