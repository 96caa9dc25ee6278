"""The Capsule's acts, node kinds and limits, and the check that gives a message's canonical form.

A repair quotes these errors to the model, so stored runs rest on their exact words.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from urusilla_core.base.canonical import clip, is_unicode
from urusilla_core.base.errors import ValidationError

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


def normalize(message: Mapping[str, Any]) -> dict[str, Any]:
    """The canonical copy of `message`, with every default filled in."""
    if not isinstance(message, Mapping):
        raise ValidationError("a message must be a map")
    _check_shape(message, ENVELOPE, "message")
    if len(message["recipients"]) > MAX_COLLECTION_ITEMS:
        raise ValidationError(f"more than {MAX_COLLECTION_ITEMS} recipients")
    act = _act(message["act"])
    if act in REPLYING_ACTS and message.get("reply_to") is None:
        raise ValidationError(f"{act} requires reply_to")

    values = _Values()
    body = values.copy(message["body"], "body")
    _check_body(act, body, message["sender"], values.has_extension)
    expected = {_act(name) for name in message.get("expected", [])}
    return {
        "id": message["id"],
        "session": message["session"],
        "sender": _string(message["sender"], "sender"),
        "recipients": [_string(name, "recipients") for name in message["recipients"]],
        "act": act,
        "reply_to": message.get("reply_to"),
        "schema": _string(message["schema"], "schema"),
        "logical_clock": message.get("logical_clock", 0),
        "expires_ms": message.get("expires_ms", 0),
        "confidence_ppm": message.get("confidence_ppm"),
        "expected": [name for name in ACTS if name in expected],
        "body": body,
        "meta": values.copy(message.get("meta", {}), "meta"),
    }


def _act(name: str) -> str:
    if name.upper() not in ACTS:
        raise ValidationError(f"unknown act {clip(name, 40)!r}", code="unknown")
    return name.upper()


def _check_body(act: str, body: dict[str, Any], sender: str, has_extension: bool) -> None:
    kind = body.get("kind")
    if has_extension and act != "ASSERT":
        raise ValidationError("only ASSERT may carry an x: extension node")
    if kind not in BODY_KINDS[act] and not (kind and kind.startswith("x:")):
        raise ValidationError(f"{act} needs a body of kind {' or '.join(BODY_KINDS[act])}")
    if act == "COMMIT" and body["debtor"] != sender:
        raise ValidationError("the debtor of a COMMIT must be its sender", code="authority")


def _check_shape(fields: Mapping[str, Any], shape: Shape, path: str) -> None:
    for name in shape.required:
        if name not in fields:
            raise ValidationError(f"{path} lacks the field {name!r}")
    for name, value in fields.items():
        rule = shape.required.get(name) or shape.optional.get(name)
        if rule is None:
            raise ValidationError(
                f"{path} has the unknown field {clip(str(name), 40)!r}", code="unknown"
            )
        if not rule.holds(value):
            raise ValidationError(f"{path}.{name} must be {rule.wanted}")


def _string(text: str, path: str) -> str:
    if text.isascii() and len(text) <= MAX_STRING_BYTES:
        return text
    if not is_unicode(text):
        raise ValidationError(f"{path} holds half a surrogate pair, which UTF-8 cannot carry")
    if len(text.encode()) > MAX_STRING_BYTES:
        raise ValidationError(f"{path} holds a string over {MAX_STRING_BYTES} bytes")
    return text


class _Values:
    """Copies the body and meta of one message under a shared limit."""

    def __init__(self) -> None:
        self.count = 0
        self.has_extension = False

    def copy(self, value: Any, path: str, depth: int = 0) -> Any:
        self.count += 1
        if self.count > MAX_VALUES:
            raise ValidationError(f"the message holds more than {MAX_VALUES} values")
        if depth > MAX_DEPTH:
            raise ValidationError(f"values are nested more than {MAX_DEPTH} deep")
        if isinstance(value, str):
            return _string(value, path)
        if not isinstance(value, list | dict):
            return _scalar(value, path)
        if len(value) > MAX_COLLECTION_ITEMS:
            raise ValidationError(f"{path} holds more than {MAX_COLLECTION_ITEMS} items")
        if isinstance(value, list):
            return [self.copy(item, f"{path}[{i}]", depth + 1) for i, item in enumerate(value)]
        if not all(isinstance(key, str) for key in value):
            raise ValidationError(f"{path} has a key that is not a string")
        # Code point order is UTF-8 byte order.
        fields = {
            _string(key, path): self.copy(value[key], f"{path}.{key[:40]}", depth + 1)
            for key in sorted(value)
        }
        if fields.get("kind") is not None:
            self._check_node(fields, path)
        return fields

    def _check_node(self, node: dict[str, Any], path: str) -> None:
        kind = node["kind"]
        if not isinstance(kind, str):
            raise ValidationError(f"{path}.kind must be a string")
        if kind in NODE_KINDS:
            _check_shape(node, NODE_KINDS[kind], path)
        elif kind.startswith("x:") and NAME.holds(kind[2:]):
            self.has_extension = True
        else:
            raise ValidationError(
                f"{path} has the unknown kind {clip(kind, 40)!r}; "
                "local prototype extensions require x:<name>",
                code="unknown",
            )


def _scalar(value: Any, path: str) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        if not SINT_MIN <= value <= UINT_MAX:
            raise ValidationError(f"{path} is an integer that does not fit 64 bits")
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValidationError(f"{path} is not a finite number")
        return value + 0.0  # turns -0.0 into 0.0
    if isinstance(value, bytes):
        if len(value) > MAX_FRAME_BYTES:
            raise ValidationError(f"{path} holds more bytes than a frame can")
        return value
    raise ValidationError(f"{path} is a {type(value).__name__}, which Urusilla cannot carry")
