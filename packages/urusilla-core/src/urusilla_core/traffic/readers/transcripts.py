"""Records that hold a whole conversation, in which each of the assistant's turns was a call."""

from collections import defaultdict

from msgspec.structs import replace

from urusilla_core.chat import Message, Request, Response, shapes
from urusilla_core.traffic.calls import UNNAMED, LoggedCall, as_name
from urusilla_core.traffic.readers.base import Found, Reader, Record

_KEYS = ("messages", "traj")


class Transcripts(Reader):
    """Some logs write the conversation again after each turn. A turn is then read only once."""

    name = "chat messages"

    def __init__(self) -> None:
        # By a turn's mark, the conversation of each record that ended there and may go on.
        self._ended_at: dict[int, list[object]] = defaultdict(list)
        # How many records passed through a turn, and were not yet matched by one that ends there.
        self._passed: dict[int, int] = defaultdict(int)
        self._whole_records: set[int] = set()

    def claims(self, record: Record) -> bool:
        return any(shapes.is_chat(record.get(key)) for key in _KEYS)

    def read(self, record: Record) -> Found:
        listed = next(record[key] for key in _KEYS if shapes.is_chat(record.get(key)))
        request = shapes.read_request(record | {"messages": listed})
        agent, messages = as_name(record.get("agent")) or UNNAMED, request.messages
        marks = _marks(agent, messages)
        turns = [at for at, message in enumerate(messages) if at and message.role == "assistant"]
        if turns and self._passed.get(marks[turns[-1]]):  # a longer copy came first
            self._passed[marks[turns[-1]]] -= 1
            return
        conversation: object = object() if len(turns) > 1 else None
        is_a_request = not turns
        # The same record again is another conversation that went the same way, and no longer copy.
        is_repeated = marks[-1] in self._whole_records
        self._whole_records.add(marks[-1])
        for turn in reversed(turns):
            # An earlier copy ended in this turn, or in the request for it.
            ends = [turn - 1] if is_repeated and turn == turns[-1] else [turn, turn - 1]
            end = next((at for at in ends if self._ended_at.get(marks[at])), None)
            if end is not None:
                conversation = self._ended_at[marks[end]].pop()
                turns, is_a_request = [at for at in turns if at > turn], end < turn
                break
        is_a_request &= messages[-1].role != "assistant" or len(messages) == 1
        for turn in turns:
            yield LoggedCall(
                _before(request, turn), Response(messages[turn]), agent, None, conversation
            )
        for turn in turns[:-1]:
            self._passed[marks[turn]] += 1
        if is_a_request:
            yield LoggedCall(request, agent=agent, conversation=conversation)
        if is_a_request or turns:
            self._ended_at[marks[-1 if is_a_request else turns[-1]]].append(conversation)


def _before(request: Request, turn: int) -> Request:
    return replace(request, messages=request.messages[:turn])


def _marks(agent: str, messages: tuple[Message, ...]) -> list[int]:
    """For each message, a hash of all up to it. A system prompt may hold a clock: it is skipped."""
    marks, mark = [], hash(agent)
    for message in messages:
        if message.role != "system":
            calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
            mark = hash((mark, message.role, message.text, *calls))
        marks.append(mark)
    return marks
