"""Logs that hold plain requests: our recordings, chat JSONL and OpenAI's exports."""

from collections import defaultdict
from typing import Any

from msgspec import convert
from msgspec.structs import replace

from urusilla_core.chat import Message
from urusilla_core.chat.wire import as_text, is_chat, string
from urusilla_core.runtime.calls import (
    Handling,
    LoggedCall,
    Outline,
    as_name,
    logged_call,
    with_cost,
)
from urusilla_core.runtime.lines import TRAFFIC_FORMAT
from urusilla_core.runtime.originals import read_original
from urusilla_core.traffic.readers.base import FAILED, Found, Reader, Record, Skip, conversation_of

_MOST_HELD_CHARACTERS = 50_000_000
_TIME_FIELDS = ("at", "timestamp", "time", "created_at")
_RECORDED_FIELDS = ("model", "messages", "tools", "tool_choice", "response_format")


class Recordings(Reader):
    name, has_unique_keys = "recordings", True

    def claims(self, record: Record) -> bool:
        return record.get("format") == TRAFFIC_FORMAT

    def read(self, record: Record) -> Found:
        response = {
            "message": record.get("reply"),
            "usage": record.get("provider_usage") or record["usage"],
            "prompt_cache_retention": record.get("prompt_cache_retention"),
            "model": record.get("served_model"),
            "service_tier": record.get("service_tier"),
        }
        request = (record.get("settings") or {}) | {k: record.get(k) for k in _RECORDED_FIELDS}
        if "text_left_out" in record:
            request["messages"] = [{"role": "user", "content": ""}]
        at, key = record.get("at"), record.get("id") or record.get("at")
        call = logged_call(request, response, agent=record["agent"], at=at, key=key)
        call.framework, call.may_be_rewritten = as_name(record["framework"]), True
        call.endpoint = string(record.get("endpoint"))
        seen = {name: record[name] for name in Handling.__dataclass_fields__ if name in record}
        call.handling = convert(seen, Handling)
        if hosted := record.get("hosted_calls"):
            call.response = replace(call.response, hosted_calls=convert(hosted, dict[str, int]))
        if "text_left_out" in record:
            estimate = record.get("estimated_tokens") or {}
            figures = [record["opening"], record["turns"], estimate.get("prompt", 0)]
            call.outline = convert([*figures, estimate.get("reply")], Outline)
        read_original(call, record)
        yield call


class ChatLines(Reader):
    """One call a record: `messages`, with a `response` or with the last one's `usage`."""

    name = "chat messages"

    def claims(self, record: Record) -> bool:
        request = record.get("request", record)
        is_one_call = any(record.get(name) for name in ("request", "response", "usage"))
        return (
            (is_one_call or "response" in record)
            and isinstance(request, dict)
            and is_chat(request.get("messages"))
        )

    def read(self, record: Record) -> Found:
        request, response = record.get("request", record), record.get("response")
        *earlier, last = request["messages"]
        if isinstance(response, str):
            response = {"content": response, "usage": record.get("usage")}
        elif response is None and last["role"] == "assistant":
            request = request | {"messages": earlier}
            response = {"message": last, "usage": record.get("usage")}
        elif response is None:
            response = {}
        error = response.get("error") or (not response and record.get("error"))
        if error and not (response.get("usage") or record.get("usage")):
            yield FAILED
            return
        if not response.get("usage"):
            response = response | {"usage": record.get("usage")}
        at = next(filter(None, map(record.get, _TIME_FIELDS)), None)
        key = response.get("id"), conversation_of(record)
        call = logged_call(request, response, agent=record.get("agent"), at=at, key=key)
        call.reply_id = string(response.get("id"))
        call.endpoint = string(record.get("endpoint"))
        yield with_cost(call, record.get("cost"))


class Batches(Reader):
    """Requests and replies are in two files, and are joined on `custom_id`."""

    name = "OpenAI batch files"

    def __init__(self) -> None:
        self._requests: dict[str, Record] = {}
        self._replies: dict[str, Any] = {}
        self._held = 0

    def claims(self, record: Record) -> bool:
        return "custom_id" in record and ("body" in record or "response" in record)

    def read(self, record: Record) -> Found:
        key = as_text(record["custom_id"])
        if "body" not in record:
            reply = (record["response"] or {}).get("body")
            reply = reply and reply | {"service_tier": "batch"}
            if key in self._requests:
                yield logged_call(self._requests.pop(key), reply)
            elif self._has_room(reply):
                self._replies[key] = reply
            else:
                yield Skip("a batch reply that came too long before its request")
        elif key in self._replies or key in self._requests or not self._has_room(record["body"]):
            yield logged_call(record["body"], self._replies.pop(key, None))
        else:
            logged_call(record["body"], None)  # a misshapen one is reported at its own line
            self._requests[key] = record["body"]

    def _has_room(self, value: Any) -> bool:
        self._held += len(as_text(value))
        return self._held < _MOST_HELD_CHARACTERS

    def end_of_logs(self) -> Found:
        yield from (logged_call(request, None) for request in self._requests.values())
        for _ in self._replies:
            yield Skip("a batch reply without its request. Name the batch's input file too")


class StoredCompletions(Reader):
    name = "OpenAI stored completions"

    def claims(self, record: Record) -> bool:
        return "completions.list" in record or record.get("object") in ("list", "chat.completion")

    def read(self, record: Record) -> Found:
        yield Skip(
            "OpenAI's stored completions, which keep prompts apart from replies. Export one line "
            'a call instead: {"messages": [...], "response": {...}}'
        )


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
