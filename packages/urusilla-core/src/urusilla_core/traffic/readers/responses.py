"""Pairs of a request and a response of OpenAI's Responses API."""

from collections import defaultdict

from msgspec.structs import replace

from urusilla_core.chat import Message
from urusilla_core.traffic.calls import LoggedCall, logged_call
from urusilla_core.traffic.readers.base import Found, Reader, Record, Skip

_MOST_REMEMBERED = 5_000
_Link = tuple[LoggedCall, str | None]  # a call, and its response's id


class ResponsesPairs(Reader):
    """A request with `previous_response_id` sends only what is new, and is billed for it all."""

    name = "the Responses API"

    def __init__(self) -> None:
        self._histories: dict[str | None, tuple[Message, ...]] = {}  # by a response's id
        self._waiting: dict[str, list[_Link]] = defaultdict(list)

    def claims(self, record: Record) -> bool:
        request = record.get("request", record)
        is_a_pair = "request" in record or isinstance(record.get("response"), dict)
        return is_a_pair and isinstance(request, dict) and "input" in request

    def read(self, record: Record) -> Found:
        request, response = record.get("request", record), record.get("response") or {}
        link = logged_call(request, response, agent=record.get("agent")), response.get("id")
        previous = request.get("previous_response_id")
        if previous and previous not in self._histories:
            self._waiting[previous].append(link)
            return
        ready = [(self._histories[previous] if previous else (), link)]
        while ready:
            history, (call, own_id) = ready.pop()
            sent = call.request.messages
            # `instructions` hold for one call, and are not carried on.
            has_instructions = sent[0].role == "system" and not sent[0].extra
            instructions, new = (sent[:1], sent[1:]) if has_instructions else ((), sent)
            call.request = replace(call.request, messages=(*instructions, *history, *new))
            yield call
            reply = [call.response.message] if call.response.message else []
            self._histories[own_id] = (*history, *new, *reply)
            ready += [
                (self._histories[own_id], each) for each in self._waiting.pop(own_id or "", ())
            ]
            if len(self._histories) > _MOST_REMEMBERED:
                del self._histories[next(iter(self._histories))]

    def end_of_logs(self) -> Found:
        for _ in (link for links in self._waiting.values() for link in links):
            yield Skip(
                "a call whose `previous_response_id` is not in the log. Export the whole chain"
            )
