"""Reads an answer out of a reply. A code fence is forgiven and nothing is repaired."""

import re
from typing import Any

from urusilla_core import canonical
from urusilla_core.errors import ValidationError
from urusilla_core.language import normalize
from urusilla_core.study import arms

_MAX_DEPTH = 64
_THINKING = re.compile(r"(?!\s*[{`]).*?</think>", re.DOTALL)  # a chat template may open the tag
_FENCE = re.compile(r"```(?:[\w+-]*[ \t\r]*\n|json\b)?(.*)```", re.DOTALL)


class Unreadable(Exception):
    """The reply is not in the format that was asked for. The text may be sent in a repair."""


def visible(text: str) -> str:
    """The reply without a leading reasoning block or a surrounding fence."""
    if thinking := _THINKING.match(text):
        text = text[thinking.end() :]
    fenced = _FENCE.fullmatch(text := text.strip())
    return fenced[1].strip() if fenced else text


def _json_value(text: str) -> Any:
    value = canonical.parse(text)
    for item, depth in canonical.walk(value):
        if depth > _MAX_DEPTH or (isinstance(item, str) and not canonical.is_unicode(item)):
            raise ValueError("not plain JSON")
    return value


def read_json(text: str) -> dict[str, Any]:
    try:
        value = _json_value(visible(text))
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise Unreadable("it is not one valid JSON object")
    return value


def read_resolve(text: str, request: dict[str, Any]) -> Any:
    try:
        message = normalize(read_json(text))
    except ValidationError as error:
        raise Unreadable(f"it is not a valid Urusilla message: {error}") from None
    if message["act"] != "RESOLVE":
        raise Unreadable("its act is not RESOLVE")
    if (message["reply_to"], message["session"]) != (request["id"], request["session"]):
        raise Unreadable("its reply_to and session are not the request's id and session")
    body = message["body"]
    if body["status"] not in ("completed", "succeeded") or "result" not in body:
        raise Unreadable("its body has no completed result")
    return arms.unpack(body["result"])


def read_lines(text: str, schema: dict[str, Any]) -> dict[str, Any]:
    """`name: value` lines, with each value typed as the contract says."""
    answer = {}
    for line in filter(str.strip, visible(text).split("\n")):
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon or name in answer:
            raise Unreadable("it is not one `name: value` line a field")
        answer[name] = _typed(value, schema.get("properties", {}).get(name))
    return answer


def _typed(text: str, schema: Any) -> Any:
    schema = schema if isinstance(schema, dict) else {}
    if schema.get("type") == "array" and not text.startswith("["):
        return [_typed(item.strip(), schema.get("items")) for item in text.split(",") if text]
    try:
        value = _json_value(text)
    except ValueError:
        return text
    return text if schema.get("type") == "string" and not isinstance(value, str) else value
