"""Tells which calls belong to one conversation, where the log does not say.

A call goes on from an earlier one if its messages pass through the point at which that one ended.
Roles and system prompts are left out, since one agent's reply is another's message from a peer.
"""

from array import array
from collections import defaultdict
from collections.abc import Sequence

from urusilla_core.runtime.calls import LoggedCall

_MOST_POINTS = 32  # a call is matched by its latest ones


class Conversations:
    """Fed every call of a log, in any order. It keeps a few numbers for each, and no text."""

    def __init__(self) -> None:
        self._numbers = array("q")  # for each call, its conversation's
        self._count = 0
        self._named: dict[object, int] = {}
        # By the mark of a point, the conversations that stand there, and the last to have done so.
        self._waiting: dict[int, list[int]] = defaultdict(list)
        self._last_at: dict[int, int] = {}
        self._unplaced: list[tuple[int, int, array[int]]] = []

    def add(self, call: LoggedCall) -> int | None:
        """The number of its conversation, or None where only `numbers` can tell."""
        if call.conversation is not None:
            if call.conversation not in self._named:
                self._named[call.conversation] = self._new()
            self._numbers.append(self._named[call.conversation])
            return self._numbers[-1]
        length, marks = _marks(call)
        number = self._earlier(marks)
        if number is None and length > 1:  # the call before it may come later in the log
            self._unplaced.append((length, len(self._numbers), array("q", marks)))
            self._numbers.append(-1)
            return None
        self._numbers.append(self._place(number, marks))
        return self._numbers[-1]

    def numbers(self) -> Sequence[int]:
        """For each call so far, the number of its conversation."""
        for _, index, marks in sorted(self._unplaced):
            self._numbers[index] = self._place(self._earlier(marks), marks)
        self._unplaced = []
        return self._numbers

    def count(self) -> int:
        self.numbers()
        return self._count

    def _new(self) -> int:
        self._count += 1
        return self._count - 1

    def _earlier(self, marks: Sequence[int]) -> int | None:
        """Conversations may begin alike, so each that stands at a point is continued only once."""
        for mark in marks[2:]:
            if waiting := self._waiting.get(mark):
                number = waiting.pop()
                if not waiting:
                    del self._waiting[mark]
                return number
            if mark in self._last_at:
                return self._last_at[mark]
        return None

    def _place(self, number: int | None, marks: Sequence[int]) -> int:
        number = self._new() if number is None else number
        if marks:
            self._waiting[marks[0]].append(number)
            self._last_at[marks[0]] = self._last_at[marks[1]] = number
        return number


def _marks(call: LoggedCall) -> tuple[int, list[int]]:
    """The call's length, and two marks for each point in it, from the last point back.

    One mark covers all that was said so far. The other covers the last three messages, and so
    survives a sliding window or a trimmed result.
    """
    if outline := call.outline:
        points = range(outline.turns, max(outline.turns - _MOST_POINTS, 0), -1)
        return outline.turns, [hash((outline.opening, n)) for n in points for _ in "12"] or [0, 0]
    marks: list[int] = []
    said: list[int] = []
    whole = 0
    for message in call.request.messages:
        if message.role == "system":
            continue
        if message.role == "assistant" and not said:  # the agent spoke first, to no message
            marks += [whole, whole]
        said.append(hash((message.text, *[each.id for each in message.tool_calls])))
        whole = hash((whole, said[-1]))
        marks += [hash(tuple(said[-3:])), whole]
    return len(said), marks[: -2 * _MOST_POINTS - 1 : -1] or [0, 0]
