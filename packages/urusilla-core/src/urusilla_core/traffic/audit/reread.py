"""What is paid for messages that their conversation has been sent before, by who wrote them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from urusilla_core.base.memo import Recent
from urusilla_core.chat import Message
from urusilla_core.chat.types import end_of_history
from urusilla_core.runtime.callers import is_a_label
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.traffic.counting import ToolResults
from urusilla_core.traffic.pieces import pieces_of
from urusilla_core.traffic.priced import PricedCall, Tally

USER = "user"
_MOST_CONVERSATIONS, _MOST_AUTHORS, _OTHERS = 2000, 1000, "(all others)"
Shares = dict[str, float]  # of one message, by author


@dataclass
class Thread:
    """What one conversation has written and been sent. It holds hashes, and no text."""

    replies: dict[int, str] = field(default_factory=dict)  # their authors, by each one's mark
    authors: dict[int, str] = field(default_factory=dict)  # by piece
    sent: dict[int, Shares] = field(default_factory=dict)  # by a message's mark
    sent_pieces: set[int] = field(default_factory=set)
    followed: set[int] = field(default_factory=set)  # messages that another has come after

    def is_a_closing_prompt(self, message: Message) -> bool:
        """Of a request's last message: it has ended one before, and nothing ever came after it."""
        mark = mark_of(message)
        is_ours = message.role == "user" and mark not in self.replies and bool(message.text.strip())
        return is_ours and mark in self.sent and mark not in self.followed


def mark_of(message: Message) -> int:
    """The same whichever agent it is shown to."""
    calls = (each.id for each in message.tool_calls)
    return hash((message.text.strip(), message.tool_call_id, *calls))


class Rereads:
    def __init__(self) -> None:
        self.again: dict[str, Tally] = defaultdict(Tally)
        self.first: dict[str, Tally] = defaultdict(Tally)  # readings
        self.names: dict[str, str] = {}  # by a caller's label, what its peers call it
        self._threads: Recent[object, Thread] = Recent(_MOST_CONVERSATIONS)
        # Of the latest request, which the next may go on from.
        self._thread = Thread()
        self._resent: dict[str, ToolResults] = {}
        self._settled = 0  # its messages that `_resent` holds
        self._tools: dict[str | None, str] = {}  # by a call's id

    def thread_of(self, priced: PricedCall, conversation: int | None) -> Thread:
        if conversation is None:  # not known yet, but it may go on from the latest
            return self._thread if priced.layout.first_new else Thread()
        return self._threads.get(conversation) or self._threads.set(conversation, Thread())

    def add(self, priced: PricedCall, thread: Thread, caller: str) -> int:
        """Gives the tokens that are read again although they follow the caller's own last turn."""
        messages, sizes = priced.call.request.messages, priced.layout.sizes
        if not (priced.layout.first_new and thread is self._thread):
            self._resent, self._settled, self._tools = {}, 0, {}
        self._thread, last = thread, len(messages) - 1
        is_settling, turn, after_its_turn = True, end_of_history(messages), 0.0
        for index in range(self._settled, len(messages)):
            message, tokens, mark = messages[index], sizes[index].tokens, mark_of(messages[index])
            self._tools |= {each.id: each.name for each in message.tool_calls}
            is_instruction = (message.role == "system" and last > 0) or (
                index == last and thread.is_a_closing_prompt(message)
            )
            is_resent = mark in thread.sent and last > 0
            is_settling &= index < last and (is_resent or is_instruction)
            self._settled += is_settling
            if index < last and messages[index + 1].role != "system":
                thread.followed.add(mark)
            if is_instruction:
                continue
            if is_resent:
                after_its_turn += tokens if index > turn and not is_settling else 0
                self._count(
                    priced, index, tokens, thread.sent[mark], None if is_settling else self.again
                )
            else:
                again, first = self._read_anew(thread, message, caller, is_alone=last == 0)
                after_its_turn += tokens * sum(again.values()) if index > turn else 0
                self._count(priced, index, tokens, again, self.again)
                self._count(priced, index, tokens, first, self.first)
        for author, blocks in self._resent.items():
            after_its_turn += blocks.ends[-1] - blocks.tokens_before(turn + 2)
            self.again[author].add(
                priced.share(blocks.ends[-1], blocks.tokens_before(priced.served))
            )
        if reply := priced.call.response.message:
            thread.replies.setdefault(mark_of(reply), caller)
            for piece, *_ in pieces_of(reply.text):
                thread.authors.setdefault(piece, caller)
        return round(after_its_turn)

    def _count(
        self,
        priced: PricedCall,
        index: int,
        tokens: int,
        shares: Shares,
        into: dict[str, Tally] | None,
    ) -> None:
        """Without `into`, it is counted in this call and in every one that goes on from it."""
        cached = min(max(priced.served - index - 1, 0), 1)
        for name, share in shares.items():
            author = name if name in self.again or len(self.again) < _MOST_AUTHORS else _OTHERS
            if into is not None:
                into[author].add(priced.share(tokens * share, tokens * share * cached))
                continue
            blocks, ends = self._resent.setdefault(author, ToolResults([], []))
            blocks.append(index + 1)
            ends.append((ends[-1] if ends else 0) + round(tokens * share))

    def _read_anew(
        self, thread: Thread, message: Message, caller: str, *, is_alone: bool
    ) -> tuple[Shares, Shares]:
        """The shares of it that were sent before inside other messages, and the rest.

        What is left of a manager's one message, once its thread is taken out, is its instructions.
        """
        mark, text = mark_of(message), message.text
        writer = thread.replies.get(mark)
        if writer and message.name and (writer == UNNAMED or is_a_label(writer)):
            self.names[writer] = message.name
        own = {"assistant": caller, "tool": self._tools.get(message.tool_call_id, "a tool")}
        author = writer or message.name or own.get(message.role, USER)
        again, first, known = Counter[str](), Counter[str](), Counter[str]()
        pieces, previous, end_of_previous = list(pieces_of(text)), None, 0
        for piece, start, end in pieces:
            source = thread.authors.get(piece)
            # What two agents both write, such as a heading, is each one's own.
            is_sent = piece in thread.sent_pieces and (not writer or source == writer)
            source = writer or source or (author if is_sent and not is_alone else None)
            if source:
                size = end - (end_of_previous if previous == source else start)
                (again if is_sent else first)[source] += size
                known[source] += size
            previous, end_of_previous = source, end
        for piece, *_ in pieces:
            thread.sent_pieces.add(piece)
            if not is_alone:
                thread.authors.setdefault(piece, author)
        whole = len(text) or 1
        known[author] += whole - known.total()
        if not is_alone:
            first[author] += whole - again.total() - first.total()
        thread.sent[mark] = {name: size / whole for name, size in known.items()}
        return {n: size / whole for n, size in again.items()}, {
            n: size / whole for n, size in first.items()
        }
