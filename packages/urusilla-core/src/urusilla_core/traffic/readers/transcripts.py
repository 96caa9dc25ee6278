"""Records that hold a whole conversation, in which each of the assistant's turns was a call."""

from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from urusilla_core.chat import Body, Message, Request, Response, shapes
from urusilla_core.chat.wire import is_chat, others
from urusilla_core.runtime.calls import UNNAMED, LoggedCall, as_name, as_time, with_cost
from urusilla_core.traffic.readers import base
from urusilla_core.traffic.readers.base import Found, Reader, Record

_KEYS = ("messages", "traj")
# What a harness keeps inside a message, and did not send.
_NOTES = ("extra", "usage", "cost", "timestamp", "raw_data", "model", "response_metadata")
_TAIL = 3  # messages, by which a record is found again after a window has dropped its start


@dataclass(slots=True)
class _Ending:
    """Where a record ended. One later record may go on from there."""

    conversation: object
    success: bool | None
    is_open: bool = True


class Transcripts(Reader):
    """Some logs write the conversation again after each turn. A turn is then read only once."""

    name = "chat messages"
    has_digests = True

    def __init__(self) -> None:
        self._endings: dict[int, list[_Ending]] = defaultdict(list)
        # How many records passed through a turn, and were not yet matched by one that ends there.
        self._passed: dict[tuple[int, bool | None], int] = defaultdict(int)
        self._whole_records: set[int] = set()

    def claims(self, record: Record) -> bool:
        return any(is_chat(record.get(key)) for key in _KEYS)

    def read(self, record: Record) -> Found:
        listed = next(record[key] for key in _KEYS if is_chat(record.get(key)))
        sent = [others(each, _NOTES) for each in listed]
        request = shapes.read_request(record | {"messages": sent})
        agent, messages = as_name(record.get("agent")) or UNNAMED, request.messages
        # Records with other ids or other outcomes are other conversations, however alike they run.
        success = base.success_of(record)
        ids = base.conversation_of(record), base.task_of(record)
        wholes, tails = _marks(hash((agent, *ids, str(record.get("trial")))), messages)
        turns = _turns(messages, listed)
        if turns and self._passed.get((wholes[turns[-1]], success)):  # a longer copy came first
            self._passed[wholes[turns[-1]], success] -= 1
            return
        conversation: object = object() if len(turns) > 1 else None
        is_a_request = not turns
        if earlier := self._earlier(turns, wholes, tails, success):
            ending, at = earlier
            conversation, is_a_request = ending.conversation, at not in turns
            turns = [turn for turn in turns if turn > at + is_a_request]
        if messages[-1].role == "assistant" and len(messages) > 1:
            is_a_request = False
        elif not is_a_request:
            self.unanswered += 1
        replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
        logged = dict(zip(replies, (each for each in listed if _is_reply(each)), strict=False))
        for turn in turns:
            call = _call(request, turn, logged.get(turn, {}))
            call.agent, call.key, call.conversation = agent, (wholes[-1], turn), conversation
            yield call
        if is_a_request:
            yield LoggedCall(request, Response(), agent, key=wholes[-1], conversation=conversation)
        for turn in turns[:-1]:
            for outcome in {None, success}:
                self._passed[wholes[turn], outcome] += 1
        if is_a_request or turns:
            last, ending = -1 if is_a_request else turns[-1], _Ending(conversation, success)
            for mark in {wholes[last], tails[last]}:
                self._endings[mark].append(ending)

    def _earlier(
        self, turns: list[int], wholes: list[int], tails: list[int], success: bool | None
    ) -> tuple[_Ending, int] | None:
        """The record that this one goes on from, and the message in which that one ended."""
        # It ended in one of the turns, or in the request for one.
        places = [at for turn in reversed(turns) for at in (turn, turn - 1)]
        if wholes[-1] in self._whole_records:  # another conversation that went the same way
            places = places[1:]
        self._whole_records.add(wholes[-1])
        candidates = [(at, wholes[at]) for at in places]
        # Two conversations may well close alike, so only a tail that more turns follow counts.
        candidates += [(at, tails[at]) for at in places if at < turns[-1]]
        for at, mark in candidates:
            endings = self._endings.get(mark, [])
            while endings and endings[-1].success in (None, success):
                if (ending := endings.pop()).is_open:
                    ending.is_open = False
                    return ending, at
        return None


def _turns(messages: tuple[Message, ...], listed: list[Body]) -> list[int]:
    """A fine-tuning file gives its worked examples a `weight` of 0. No model wrote those."""
    weights = [each.get("weight") for each in listed] if len(listed) == len(messages) else None
    return [
        at
        for at, message in enumerate(messages)
        if at and message.role == "assistant" and not (weights and weights[at] == 0)
    ]


def _is_reply(fields: Body) -> bool:
    return fields["role"] in ("assistant", "model")


def _call(request: Request, turn: int, fields: Body) -> LoggedCall:
    """`fields` are its reply's as logged, which may hold the provider's whole response."""
    notes = fields | (fields["extra"] if isinstance(fields.get("extra"), dict) else {})
    bodies = (notes.get(name) for name in ("response", "raw_data", "response_metadata"))
    body = next((each for each in bodies if isinstance(each, dict)), {})
    usage = body.get("usage") or body.get("token_usage") or notes.get("usage")
    response = shapes.read_response(
        {
            "usage": usage,
            "model": body.get("model") or body.get("model_name") or notes.get("model"),
            "service_tier": body.get("service_tier"),
        }
    )
    call = LoggedCall(
        replace(request, messages=request.messages[:turn]),
        replace(response, message=request.messages[turn]),
        at=as_time(notes.get("timestamp") or body.get("created")),
    )
    return with_cost(call, notes.get("cost"))


def _marks(seed: int, messages: tuple[Message, ...]) -> tuple[list[int], list[int]]:
    """For each message, a hash of all up to it, and one of the last few.

    A system prompt may hold a clock, and is skipped.
    """
    wholes, tails, said, whole = [], [], [], seed
    for message in messages:
        if message.role != "system":
            calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
            said.append(hash((message.role, message.text, *calls)))
            whole = hash((whole, said[-1]))
        wholes.append(whole)
        tails.append(hash((seed, *said[-_TAIL:])) if len(said) >= _TAIL else whole)
    return wholes, tails


_ROLES = {"gpt": "assistant", "observation": "tool", "function": "tool"}


class ShareGpt(Transcripts):
    name = "ShareGPT conversations"

    def claims(self, record: Record) -> bool:
        return isinstance(record.get("conversations"), list)

    def read(self, record: Record) -> Found:
        messages = [_message(turn, number) for number, turn in enumerate(record["conversations"])]
        yield from super().read(record | {"messages": messages})


def _message(turn: Body, number: int) -> Body:
    speaker, said = turn.get("from") or turn["role"], turn.get("value", turn.get("content"))
    if speaker != "function_call":
        role = _ROLES.get(speaker, speaker)
        answers = {"tool_call_id": f"call_{number - 1}_0"} if role == "tool" else {}
        return {"role": role, "content": said, **answers}
    calls = shapes.loaded(said)
    numbered = enumerate(calls if isinstance(calls, list) else [calls])
    with_ids = [{"id": f"call_{number}_{index}", **call} for index, call in numbered]
    return {"role": "assistant", "content": None, "tool_calls": with_ids}
