"""Tells which calls belong to one conversation, where the log does not say.

A call goes on from an earlier one if its messages pass through the point at which that one ended.
Roles and system prompts are left out, since one agent's reply is another's message from a peer.

In a team, calls also share a thread: under other instructions, before a closing prompt, or pasted
into a manager's one message. A reply that such a call holds shows where it belongs.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence

from urusilla_core.base.memo import Recent
from urusilla_core.chat import Message
from urusilla_core.runtime import callers
from urusilla_core.runtime.calls import UNNAMED, LoggedCall
from urusilla_core.traffic.pieces import pieces_of

_MOST_POINTS = 32  # a call is matched by its latest ones
_MOST_PIECES, _PIECES_A_REPLY, _LATEST_MESSAGES = 100_000, 3, 3
_CLOSED = 0  # among callers: one that ends its request with a prompt of its own
_SHARED = -1  # in place of a conversation, for a piece that several have written


class Conversations:
    """Fed every call of a log, in any order. It keeps a few numbers for each, and no text."""

    def __init__(self) -> None:
        self._numbers = array("q")  # for each call, its conversation's
        self._count = 0
        self._named: dict[object, int] = {}
        # By the mark of a point, the conversations that stand there, and the last to have done so.
        self._waiting: dict[int, list[int]] = defaultdict(list)
        self._last_at: dict[int, int] = {}
        self._merged: dict[int, int] = {}  # into which conversation
        self._callers_at: Recent[int, set[int]] = Recent(_MOST_PIECES)  # by the mark of an end
        # By a piece, the conversation whose reply held it, and the one that it opened.
        self._written_in: Recent[int, int] = Recent(_MOST_PIECES)
        self._opened: Recent[int, int] = Recent(_MOST_PIECES)
        self._openings: dict[int, int] = {}  # how many pieces each had, until it is gone on from
        self._unplaced: list[tuple[int, int, array[int]]] = []

    def add(self, call: LoggedCall) -> int | None:
        """The number of its conversation, or None where only `numbers` can tell."""
        if call.conversation is not None:
            if call.conversation not in self._named:
                self._named[call.conversation] = self._new()
            self._numbers.append(self._named[call.conversation])
            return self._numbers[-1]
        length, marks = _marks(call)
        said = [each for each in call.request.messages if each.role != "system"]
        number = self._earlier(marks)
        if not call.outline:
            number = self._in_a_team(call, said, marks, number)
        is_opening = length <= 1 or [each.role for each in said] == ["user", "user"]
        if number is None and not is_opening:  # the call before it may come later in the log
            self._unplaced.append((length, len(self._numbers), array("q", marks)))
            self._numbers.append(-1)
            return None
        is_new = number is None
        self._numbers.append(number := self._place(number, marks))
        self._note(call, number, is_new=is_new)
        return self.root(number)

    def root(self, number: int) -> int:
        """The number that a conversation has now, after any that it proved to be part of."""
        while number in self._merged:
            number = self._merged[number]
        return number

    def _in_a_team(
        self, call: LoggedCall, said: list[Message], marks: Sequence[int], number: int | None
    ) -> int | None:
        messages = call.request.messages
        caller = hash((call.agent, callers.label_of(call.request)))
        others = self._callers_at.get(marks[0])
        # Two callers without names may be one agent, whose conversations begin alike.
        is_a_team = (
            call.agent != UNNAMED or messages[-1].role == "system" or _CLOSED in (others or ())
        )
        if number is None and said and others and caller not in others and is_a_team:
            number = self._last_at.get(marks[0])  # another agent reads the very same thread
            others.add(caller)
        else:
            closed = [_CLOSED] if messages[-1].role == "system" else []
            self._callers_at.set(marks[0], {caller, *closed})
        if number is not None and any(
            each.role == "assistant" for each in said[-_LATEST_MESSAGES:]
        ):
            return number  # an agent's own history, which needs no search
        heard = [each for each in said[-_LATEST_MESSAGES:] or messages[-1:] if each.role != "tool"]
        found = [piece for each in heard for piece, *_ in pieces_of(each.text)]
        writers = (self._written_in.get(piece) for piece in reversed(found))
        if (
            writer := next((each for each in writers if each not in (None, _SHARED)), None)
        ) is None:
            return number
        openings = Counter(map(self._opened.get, dict.fromkeys(found)))
        begun = [
            n
            for n in openings
            if n is not None and n in self._openings and 2 * openings[n] > self._openings[n]
        ]
        for other in (*begun[-1:], *([] if number is None else [number])):
            self._openings.pop(other, None)
            if (old := self.root(other)) != (new := self.root(writer)):
                self._merged[max(old, new)] = min(old, new)
        return writer

    def _note(self, call: LoggedCall, number: int, *, is_new: bool) -> None:
        if is_new and len(call.request.messages) == 1:
            pieces = {piece for piece, *_ in pieces_of(call.request.messages[0].text)}
            if new := [piece for piece in pieces if self._opened.get(piece) is None]:
                self._openings[number] = len(new)
                for piece in new:
                    self._opened.set(piece, number)
        if reply := call.response.message:
            longest = sorted(pieces_of(reply.text), key=lambda each: each[1] - each[2])
            for piece, *_ in longest[:_PIECES_A_REPLY]:
                writer = self._written_in.get(piece)
                is_own = writer is None or (
                    writer != _SHARED and self.root(writer) == self.root(number)
                )
                is_quoted = writer is None and any(
                    reply.text[:80] in each.text for each in call.request.messages[:2]
                )
                self._written_in.set(piece, number if is_own and not is_quoted else _SHARED)

    def numbers(self) -> Sequence[int]:
        """For each call so far, the number of its conversation."""
        for _, index, marks in sorted(self._unplaced):
            self._numbers[index] = self._place(self._earlier(marks), marks)
        self._unplaced = []
        return [self.root(each) for each in self._numbers] if self._merged else self._numbers

    def count(self) -> int:
        self.numbers()
        return self._count - len(self._merged)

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
