"""Checks a message against the grammar and gives its canonical form.

A repair quotes these errors to the model, so stored runs rest on their exact words.
"""

import math
from collections.abc import Mapping
from typing import Any

from urusilla_core.base.canonical import clip, is_unicode
from urusilla_core.base.errors import ValidationError
from urusilla_core.language import grammar


def normalize(message: Mapping[str, Any]) -> dict[str, Any]:
    """The canonical copy of `message`, with every default filled in."""
    if not isinstance(message, Mapping):
        raise ValidationError("a message must be a map")
    _check_shape(message, grammar.ENVELOPE, "message")
    if len(message["recipients"]) > grammar.MAX_COLLECTION_ITEMS:
        raise ValidationError(f"more than {grammar.MAX_COLLECTION_ITEMS} recipients")
    act = _act(message["act"])
    if act in grammar.REPLYING_ACTS and message.get("reply_to") is None:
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
        "expected": [name for name in grammar.ACTS if name in expected],
        "body": body,
        "meta": values.copy(message.get("meta", {}), "meta"),
    }


def _act(name: str) -> str:
    if name.upper() not in grammar.ACTS:
        raise ValidationError(f"unknown act {clip(name, 40)!r}", code="unknown")
    return name.upper()


def _check_body(act: str, body: dict[str, Any], sender: str, has_extension: bool) -> None:
    kind = body.get("kind")
    if has_extension and act != "ASSERT":
        raise ValidationError("only ASSERT may carry an x: extension node")
    if kind not in grammar.BODY_KINDS[act] and not (kind and kind.startswith("x:")):
        raise ValidationError(f"{act} needs a body of kind {' or '.join(grammar.BODY_KINDS[act])}")
    if act == "COMMIT" and body["debtor"] != sender:
        raise ValidationError("the debtor of a COMMIT must be its sender", code="authority")


def _check_shape(fields: Mapping[str, Any], shape: grammar.Shape, path: str) -> None:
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
    if text.isascii() and len(text) <= grammar.MAX_STRING_BYTES:
        return text
    if not is_unicode(text):
        raise ValidationError(f"{path} holds half a surrogate pair, which UTF-8 cannot carry")
    if len(text.encode()) > grammar.MAX_STRING_BYTES:
        raise ValidationError(f"{path} holds a string over {grammar.MAX_STRING_BYTES} bytes")
    return text


class _Values:
    """Copies the body and meta of one message under a shared limit."""

    def __init__(self) -> None:
        self.count = 0
        self.has_extension = False

    def copy(self, value: Any, path: str, depth: int = 0) -> Any:
        self.count += 1
        if self.count > grammar.MAX_VALUES:
            raise ValidationError(f"the message holds more than {grammar.MAX_VALUES} values")
        if depth > grammar.MAX_DEPTH:
            raise ValidationError(f"values are nested more than {grammar.MAX_DEPTH} deep")
        if isinstance(value, str):
            return _string(value, path)
        if not isinstance(value, list | dict):
            return _scalar(value, path)
        if len(value) > grammar.MAX_COLLECTION_ITEMS:
            raise ValidationError(f"{path} holds more than {grammar.MAX_COLLECTION_ITEMS} items")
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
        if kind in grammar.NODE_KINDS:
            _check_shape(node, grammar.NODE_KINDS[kind], path)
        elif kind.startswith("x:") and grammar.NAME.holds(kind[2:]):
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
        if not grammar.SINT_MIN <= value <= grammar.UINT_MAX:
            raise ValidationError(f"{path} is an integer that does not fit 64 bits")
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValidationError(f"{path} is not a finite number")
        return value + 0.0  # turns -0.0 into 0.0
    if isinstance(value, bytes):
        if len(value) > grammar.MAX_FRAME_BYTES:
            raise ValidationError(f"{path} holds more bytes than a frame can")
        return value
    raise ValidationError(f"{path} is a {type(value).__name__}, which Urusilla cannot carry")
