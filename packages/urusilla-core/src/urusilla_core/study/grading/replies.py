"""Reads an answer out of a reply. A code fence is forgiven and nothing is repaired."""

import contextlib
import re
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.base.errors import ValidationError
from urusilla_core.base.redaction import END_OF_REASONING
from urusilla_core.formats import python_literals
from urusilla_core.formats.base import ReplyShape
from urusilla_core.formats.urusilla import unpack
from urusilla_core.language import normalize
from urusilla_core.study.grading.criteria import Violation
from urusilla_core.study.tasks.task import as_answer

# A chat template may have opened the block, so only its end is looked for.
_REASONING = re.compile(rf"(?!\s*+(?:[{{`]|\[\s*+[\"{{0-9])).*?(?:{END_OF_REASONING})", re.I | re.S)
_MARKUP = r"(?:<\|\w{1,30}\|>|</?(?:answer|response)>)"
_OPENING_MARKUP = re.compile(rf"(?:\s*+{_MARKUP})+")
_CLOSING_MARKUP = re.compile(rf"(?:{_MARKUP}\s*+){{1,4}}\Z")
_FENCE = re.compile(r"```(?:[\w+-]*[ \t\r]*\n|json\b)?(.*)```", re.DOTALL)


def after_reasoning(text: str) -> str:
    while reasoning := _REASONING.match(text):
        text = text[reasoning.end() :]
    return text


def _without_reasoning(text: str) -> str:
    text = after_reasoning(text)
    if opening := _OPENING_MARKUP.match(text):
        text = text[opening.end() :]
    return _CLOSING_MARKUP.sub("", text)


def visible(text: str) -> str:
    """The reply without leading reasoning, a template's markers or a surrounding fence."""
    fenced = _FENCE.fullmatch(text := _without_reasoning(text).strip())
    return fenced[1].strip() if fenced else text


def _json_value(text: str) -> Any:
    if not canonical.is_json(value := canonical.parse(text)):
        raise ValueError("not plain JSON")
    return value


def read(text: str, shape: ReplyShape, schema: str, request: str) -> dict[str, Any]:
    """From the `visible` text."""
    if shape == "bare":
        return read_bare(text)
    if shape == "resolve":
        return _read_resolve(text, canonical.parse(request))
    return _read_lines(text, canonical.parse(schema)) if shape == "lines" else read_json(text)


def read_bare(text: str) -> dict[str, Any]:
    """A reply that was given no contract: data if it parses as such, and otherwise a label."""
    for parse in (canonical.parse, python_literals.parse):
        with contextlib.suppress(ValueError):
            if canonical.is_json(value := parse(text)):
                return as_answer(value)
    return {"answer": text}


def read_json(text: str) -> dict[str, Any]:
    try:
        value = _json_value(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise Violation("not-json")
    return value


def _read_resolve(text: str, request: dict[str, Any]) -> dict[str, Any]:
    try:
        message = normalize(read_json(text))
    except ValidationError as error:
        raise Violation("not-urusilla", str(error)) from None
    if message["act"] != "RESOLVE":
        raise Violation("not-resolve")
    if (message["reply_to"], message["session"]) != (request["id"], request["session"]):
        raise Violation("wrong-thread")
    body = message["body"]
    if body["status"] not in ("completed", "succeeded") or "result" not in body:
        raise Violation("no-result")
    if not isinstance(result := unpack(body["result"]), dict):
        raise Violation("not-object")
    return result


def _read_lines(text: str, schema: dict[str, Any]) -> dict[str, Any]:
    """`name: value` lines, with each value typed as the contract says."""
    answer = {}
    for line in filter(str.strip, text.split("\n")):
        name, colon, value = (part.strip() for part in line.partition(":"))
        if not colon or name in answer:
            raise Violation("not-lines")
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
