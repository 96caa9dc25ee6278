"""Renders one brief in each arm's format. Nothing here is ever handed an expected answer."""

import re
from functools import lru_cache
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from urusilla_core import canonical
from urusilla_core.language import grammar, normalize
from urusilla_core.study import cells
from urusilla_core.study.task import Brief

_RESERVED_KEY = re.compile(r"(kind|\$int)_*")
_PLAIN_TEXT = re.compile(r"[^\s\"(\[{;][^\x00-\x1f;]*(?<!\s)")


def render(brief: Brief, exchange: str, turn: int) -> dict[str, str]:
    """The message of each arm. `exchange` is any text that tells one exchange from another."""
    content = {} if brief.facts is None else {"facts": brief.facts}
    content["instruction"] = brief.instruction
    prose = "" if brief.facts is None else _prose(brief.facts) + "\n"
    return {
        "raw": prose + brief.instruction,
        "json": canonical.minified(content),
        "urusilla": canonical.dumps(_request(list(content.values()), exchange, turn)),
    } | brief.authored


def _request(arguments: list[Any], exchange: str, turn: int) -> dict[str, Any]:
    session = uuid5(NAMESPACE_URL, f"urn:urusilla-lab:{exchange}")
    claim = {"kind": "claim", "predicate": "task.answered", "arguments": pack(arguments)}
    return normalize(
        {
            "id": str(uuid5(session, str(turn))),
            "session": str(session),
            "sender": "user",
            "recipients": ["agent"],
            "act": "REQUEST",
            "schema": grammar.CORE_SCHEMA,
            "logical_clock": turn + 1,
            "expected": ["RESOLVE"],
            "body": {"kind": "goal", "condition": claim},
        }
    )


def pack(value: Any) -> Any:
    """Escape what Urusilla would misread: a key named `kind`, and integers beyond 64 bits."""
    if isinstance(value, dict):
        return {k + "_" if _RESERVED_KEY.fullmatch(k) else k: pack(v) for k, v in value.items()}
    if isinstance(value, list):
        return [pack(item) for item in value]
    if type(value) is int and not grammar.SINT_MIN <= value <= grammar.UINT_MAX:
        return {"$int": str(value)}
    return value


def unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    if list(value) == ["$int"] and re.fullmatch(r"-?[0-9]{1,4300}", str(value["$int"])):
        return int(value["$int"])
    return {
        k.removesuffix("_") if _RESERVED_KEY.fullmatch(k) else k: unpack(v)
        for k, v in value.items()
    }


def _prose(facts: Any) -> str:
    if isinstance(facts, str):
        return facts
    if isinstance(facts, dict) and facts:
        return "\n".join(f"{key}: {_phrase(value)}" for key, value in facts.items())
    return _phrase(facts)


@lru_cache(maxsize=1024)
def _word(text: str, nested: bool) -> str:
    plain = _PLAIN_TEXT.fullmatch(text) and cells.scalar(text) is text and text != "null"
    return text if plain and not (nested and "," in text) else canonical.minified(text)


def _phrase(value: Any, nested: bool = False) -> str:
    """Words without JSON's quotes and braces, except where they would be ambiguous."""
    if isinstance(value, str):
        return _word(value, nested)
    if type(value) is int:
        return str(value)
    if not isinstance(value, dict | list) or not value:
        return canonical.minified(value)
    if isinstance(value, dict):
        text = ", ".join(f"{key} {_phrase(item, True)}" for key, item in value.items())
    elif all(isinstance(item, dict) for item in value):
        text = "; ".join(_phrase(item) for item in value)
    else:
        text = ", ".join(_phrase(item, True) for item in value)
    return f"({text})" if nested else text
