"""The Capsule's acts, node kinds and limits, as tables."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

VERSION = "0.1.0"
CORE_SCHEMA = "urn:urusilla:schema:core:0.1"

MAX_FRAME_BYTES = 16 * 1024 * 1024
MAX_DICTIONARY_ITEMS = 65_535
MAX_STRING_BYTES = 1024 * 1024
MAX_COLLECTION_ITEMS = 100_000
MAX_VALUES = 250_000
MAX_DEPTH = 64
UINT_MAX = 2**64 - 1
SINT_MIN = -(2**63)

# In wire order: an act's position is its code.
BODY_KINDS = {
    "ASSERT": ("claim", "evidence", "uncertainty", "ref"),
    "QUERY": ("claim", "question-plus-answer-schema"),
    "REQUEST": ("goal",),
    "PROPOSE": ("action",),
    "COMMIT": ("commitment",),
    "RESOLVE": ("resolution",),
    "RETRACT": ("ref",),
}
ACTS = tuple(BODY_KINDS)
REPLYING_ACTS = ("COMMIT", "RESOLVE", "RETRACT")

_NAME = re.compile(r"[^\s\x00-\x1f\x7f]+")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[^\s\x00-\x1f\x7f]+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Rule:
    wanted: str
    holds: Callable[[Any], bool]


def _text(wanted: str, pattern: re.Pattern[str]) -> Rule:
    return Rule(wanted, lambda value: isinstance(value, str) and bool(pattern.fullmatch(value)))


def _integer(low: int, high: int) -> Rule:
    return Rule(f"an integer from {low} to {high}", lambda v: type(v) is int and low <= v <= high)


def _one_of(*words: str) -> Rule:
    return Rule("one of " + ", ".join(words), lambda value: value in words)


def _node(kind: str) -> Rule:
    return Rule(f"a {kind} node", lambda v: isinstance(v, dict) and v.get("kind") == kind)


def _list_of(item: Rule) -> Rule:
    return Rule(
        f"a list in which each item is {item.wanted}",
        lambda value: isinstance(value, list) and all(map(item.holds, value)),
    )


def _or_null(rule: Rule) -> Rule:
    return Rule(f"{rule.wanted}, or null", lambda value: value is None or rule.holds(value))


ANY = Rule("any value", lambda _: True)
LIST = Rule("a list", lambda value: isinstance(value, list))
MAP = Rule("a map", lambda value: isinstance(value, dict))
MAP_OR_LIST = Rule("a map or a list", lambda value: isinstance(value, dict | list))
NODE = Rule("a node", lambda value: isinstance(value, dict) and value.get("kind") is not None)
TEXT = Rule("a non-empty string", lambda value: isinstance(value, str) and value != "")
NAME = _text("a non-empty name without spaces or control characters", _NAME)
URI = _text("a URI such as scheme:rest", _URI)
UUID = _text("a lower-case canonical UUID", _UUID)
UINT = _integer(0, UINT_MAX)
PPM = _integer(0, 1_000_000)
NAMES = Rule(
    "a non-empty list of distinct names",
    lambda value: _list_of(NAME).holds(value) and 0 < len(value) == len(set(value)),
)
CONSTRAINTS = _list_of(_node("constraint"))


@dataclass(frozen=True)
class Shape:
    required: dict[str, Rule]
    optional: dict[str, Rule]


ENVELOPE = Shape(
    {
        "id": UUID,
        "session": UUID,
        "sender": NAME,
        "recipients": NAMES,
        "act": TEXT,
        "schema": URI,
        "body": MAP,
    },
    {
        "reply_to": _or_null(UUID),
        "logical_clock": UINT,
        "expires_ms": UINT,
        "confidence_ppm": _or_null(PPM),
        "expected": _list_of(TEXT),
        "meta": MAP,
    },
)


def _kind(required: dict[str, Rule], **optional: Rule) -> Shape:
    return Shape(required, {**optional, "kind": ANY, "annotations": _or_null(MAP)})


NODE_KINDS = {
    "claim": _kind(
        {"predicate": NAME},
        arguments=LIST,
        context=MAP,
        valid_time=ANY,
        answer_limit=_integer(1, UINT_MAX),
    ),
    "goal": _kind(
        {"condition": MAP},
        owner=NAME,
        window=ANY,
        priority=_integer(SINT_MIN, UINT_MAX),
        constraints=CONSTRAINTS,
    ),
    "constraint": _kind(
        {"scope": NAME, "mode": _one_of("hard", "soft"), "condition": ANY},
        weight=ANY,
        weight_ppm=PPM,
    ),
    "evidence": _kind(
        {
            "target": ANY,
            "stance": _one_of("supports", "contradicts", "neutral"),
            "digest": URI,
            "provenance": Rule("a string, map or list", lambda v: isinstance(v, str | dict | list)),
        },
        observed_at=ANY,
        observed_at_ms=ANY,
        method=ANY,
    ),
    "uncertainty": _kind({"target": ANY, "model": NAME, "parameters": MAP}, basis=LIST),
    "action": _kind(
        {"capability": NAME, "arguments": MAP_OR_LIST}, declared_effects=_list_of(TEXT)
    ),
    "commitment": _kind(
        {"debtor": NAME, "creditors": NAMES, "goal": _node("goal"), "expiry_ms": UINT},
        verifier=NAME,
        cancellation_rule=ANY,
    ),
    "resolution": _kind(
        {
            "target": ANY,
            "status": _one_of(
                "succeeded", "completed", "failed", "expired", "rejected", "canceled", "error"
            ),
        },
        result=ANY,
        evidence=MAP_OR_LIST,
    ),
    "ref": _kind({"uri": URI}),
    "question-plus-answer-schema": _kind(
        {"question": NODE, "answer_schema": URI}, constraints=CONSTRAINTS
    ),
}
