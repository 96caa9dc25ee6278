"""Puts a streamed response together into the body that it would have had unstreamed."""

import base64
import json
import re
import struct
from collections.abc import Iterator
from typing import Any

from urusilla_core.chat.types import Body

# A delta gives these whole, and adds to every other text.
_WHOLE_TEXTS = ("role", "id", "type", "name")


# Inside a JSON text, a line end or a quote would be escaped.
_LAST_EVENT = re.compile(
    rb'\ndata: ?\[DONE\]|"type": ?"(?:message_stop|response\.(?:completed|incomplete|failed))"'
)
_EVENT_ENDS = (b"\n\n", b"\n\r\n", b"[DONE]", b"[DONE]\n")
_LONGEST_MARK = 40


class Ending:
    """Tells the chunk with which a stream's last event is whole."""

    def __init__(self) -> None:
        self._tail = b"\n"
        self._has_begun = False

    def comes_with(self, chunk: bytes) -> bool:
        recent = self._tail + chunk
        self._tail = recent[-_LONGEST_MARK:]
        self._has_begun = self._has_begun or bool(_LAST_EVENT.search(recent))
        return self._has_begun and self._tail.endswith(_EVENT_ENDS)


def assembled(stream: bytes) -> Body | None:
    """From server-sent events, Bedrock's frames or Ollama's lines. None if it holds no reply."""
    events = list(_events(stream))
    if not events:
        return None
    for event in events:
        if event.get("error") or event.get("type") in ("error", "response.failed"):
            return {"error": True}
    if any("choices" in event for event in events):
        return from_chunks(events)
    if events[0].get("type") == "message_start":
        return _from_anthropic(events)
    if "message" in events[0]:
        message: Body = {}
        for event in events:
            _add(message, event.get("message") or {})
        return events[-1] | {"message": message if events[-1].get("done") else None}
    ended = events[-1].get("type") in ("response.completed", "response.incomplete")
    return events[-1]["response"] if ended else None


def broke_off(stream: bytes, body: Body | None) -> bool:
    """Whether a stream that was read to its end lacks the end of its reply."""
    if body is None:
        return stream.lstrip().startswith((b"data:", b"event:", b"\0"))
    if "choices" in body:
        return body["choices"][0]["message"] is None and b"data: [DONE]" not in stream[-100:]
    return all(body.get(name) is None for name in ("content", "message", "output"))


def _events(stream: bytes) -> Iterator[Body]:
    if stream.startswith(b"\0"):
        yield from _frames(stream)
        return
    for line in stream.splitlines():
        data = line.removeprefix(b"data:").strip()
        if data.startswith(b"{") and data.endswith(b"}"):
            yield json.loads(data)


def _frames(stream: bytes) -> Iterator[Body]:
    """Amazon's: two lengths and a checksum, headers, a payload and another checksum."""
    at = 0
    while len(stream) - at >= 16:
        whole, headers = struct.unpack_from(">II", stream, at)
        if not 16 <= whole <= len(stream) - at:
            return
        payload = json.loads(stream[at + 12 + headers : at + whole - 4])
        yield (
            json.loads(base64.b64decode(payload["bytes"]))
            if "bytes" in payload
            else {"error": True}
        )
        at += whole


def from_chunks(chunks: list[Body]) -> Body:
    """OpenAI's. A stream that broke off has no message."""
    message: Body = {}
    finish_reason = None
    latest: Body = {"model": None, "usage": None}
    for chunk in chunks:
        latest |= {k: chunk[k] for k in ("usage", "model", "service_tier") if chunk.get(k)}
        if usage := (chunk.get("x_groq") or {}).get("usage"):
            latest["usage"] = usage
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                _add(message, choice.get("delta") or {})
                finish_reason = choice.get("finish_reason") or finish_reason
    for call in message.get("tool_calls", ()):
        call.pop("index", None)
    whole = {"message": message if finish_reason else None, "finish_reason": finish_reason}
    return latest | {"choices": [whole]}


def _add(whole: Body, delta: Body) -> None:
    for name, value in delta.items():
        held = whole.get(name)
        if name == "tool_calls":
            for call in value or ():
                _add(_call_for(whole.setdefault(name, []), call), call)
        elif isinstance(value, dict):
            _add(whole.setdefault(name, {}), value)
        elif isinstance(value, str) and isinstance(held, str) and name not in _WHOLE_TEXTS:
            whole[name] = held + value
        elif value is not None and not held:
            whole[name] = value


def _call_for(calls: list[Body], delta: Body) -> Body:
    """The call that a delta goes on with. Some providers number none, or all alike."""
    for call in reversed(calls):
        is_same = delta.get("id") in (None, "", call.get("id"))
        if "index" in delta and call.get("index") == delta["index"] and is_same:
            return call
    calls.append({})
    return calls[-1]


def _from_anthropic(events: list[Body]) -> Body:
    body: Body = dict(events[0]["message"])
    blocks: dict[int, Any] = {}
    for event in events:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event["type"] == "content_block_delta":
            _add(blocks[event["index"]], event["delta"])
        elif event["type"] == "message_delta":
            counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
            body |= event["delta"] | {"usage": (body.get("usage") or {}) | counts}
    for block in blocks.values():
        if arguments := block.pop("partial_json", None):
            block["input"] = arguments
    return body | {"content": list(blocks.values()) if body.get("stop_reason") else None}
