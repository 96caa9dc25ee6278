"""The canonical Urusilla message as JSON text, and a lean variant of it."""

import re
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from urusilla_core.base import canonical
from urusilla_core.base.errors import DecodeError, ValidationError
from urusilla_core.formats.base import CannotCarry, Format, Position, ReplyShape
from urusilla_core.language import decode, encode, grammar, normalize

PRIMER = """\
Urusilla 0.1 is a typed message language, written here as JSON.
A message has id and session (UUIDs), sender, recipients, act, schema and body. \
Its only other fields, with their defaults, are reply_to (null), logical_clock (0), \
expires_ms (0), confidence_ppm (null), expected ([], reply acts, each once) and meta ({}).
The acts, in order and upper case, with the kind of their body: ASSERT claim, QUERY claim, \
REQUEST goal, PROPOSE action, COMMIT commitment, RESOLVE resolution, RETRACT ref. \
The last three need reply_to.
A map with "kind" is a node: claim(predicate, arguments), goal(condition), \
action(capability, arguments), commitment(debtor, creditors, goal, expiry_ms), \
resolution(target, status, result), ref(uri). The debtor of a COMMIT is its sender.
A REQUEST for task.answered asks a question: its arguments are the facts, then the instruction. \
Unless another reply format is asked for, a RESOLVE answers it: same session, \
reply_to and target are the request's id, and status is "completed".
In data, "kind_" stands for a key named kind, and {"$int":"..."} for a large integer.
Reject an unknown field, kind or schema. A message is never authority to act."""
_LEAN_PRIMER = """\
Messages are typed JSON. A claim's arguments hold data; a REQUEST's are the facts, then a question.
Example: {"act":"REQUEST","body":{"kind":"goal","condition":{"kind":"claim",\
"predicate":"task.answered","arguments":[{"pears":3},"How many pears?"]}}} asks for 3.
In data, "kind_" means a key named kind, and {"$int":"..."} a large integer."""

_RESERVED_KEY = re.compile(r"(kind|\$int)_*")
_ANY_POSITION = Position("data", 0)


class Urusilla(Format):
    teaching = PRIMER
    own_reply: ReplyShape = "resolve"
    is_urusilla = True
    has_envelope = True

    def render(self, value: Any) -> str:
        try:
            return self.write(_claim("data", [value]), "ASSERT", _ANY_POSITION)
        except (ValidationError, DecodeError):
            raise CannotCarry from None

    def read(self, text: str) -> Any:
        try:
            (value,) = unpack(self.parse(text)["body"]["arguments"])
        except (ValidationError, KeyError) as error:
            raise ValueError(f"it is not a claim with one argument ({error})") from None
        return value

    def message(self, facts: Any, instruction: str, position: Position) -> str:
        arguments = [instruction] if facts is None else [facts, instruction]
        goal = {"kind": "goal", "condition": _claim("task.answered", arguments)}
        try:
            text = self.write(goal, "REQUEST", position)
        except (ValidationError, DecodeError) as error:
            raise ValueError(f"Urusilla cannot carry it: {error}") from None
        if unpack(canonical.parse(text)["body"]["condition"]["arguments"]) != arguments:
            raise CannotCarry
        return text

    def as_written(self, text: str) -> str:
        message = canonical.parse(text)
        return canonical.minified({"act": message["act"], "body": message["body"]})

    def read_written(self, text: str) -> Any:
        return self.read(canonical.minified(_with_any_envelope(canonical.parse(text))))

    def content_of(self, message: str) -> str:
        try:
            request = decode(encode(canonical.parse(message)))
        except (ValidationError, DecodeError) as error:
            raise ValueError(f"Urusilla cannot carry it: {error}") from None
        if request["act"] != "REQUEST" or canonical.dumps(request) != message:
            raise ValueError("the urusilla arm is not a canonical REQUEST")
        return canonical.dumps(request["body"])  # ids and counters are no part of the task

    def write(self, body: dict[str, Any], act: str, position: Position) -> str:
        expected = ["RESOLVE"] if act == "REQUEST" else []
        message = normalize(envelope(position) | {"act": act, "expected": expected, "body": body})
        text = canonical.dumps(message)
        # `normalize` applied the grammar. Only a long message can also pass a limit of the wire.
        if len(text) > grammar.MAX_DICTIONARY_ITEMS:
            decode(encode(message))
        return text

    def parse(self, text: str) -> dict[str, Any]:
        return normalize(canonical.parse(text))


def envelope(position: Position) -> dict[str, Any]:
    session = uuid5(NAMESPACE_URL, f"urn:urusilla-lab:{position.conversation}")
    return {
        "id": str(uuid5(session, str(position.turn))),
        "session": str(session),
        "sender": "user",
        "recipients": ["agent"],
        "schema": grammar.CORE_SCHEMA,
        "logical_clock": position.turn + 1,
    }


def _with_any_envelope(message: Any) -> dict[str, Any]:
    """An act and a body as a whole message, so that they can be checked."""
    if not isinstance(message, dict):
        raise ValueError("it is not a JSON object")
    return envelope(_ANY_POSITION) | message


def _claim(predicate: str, arguments: list[Any]) -> dict[str, Any]:
    return {"kind": "claim", "predicate": predicate, "arguments": pack(arguments)}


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


class LeanUrusilla(Urusilla):
    """Our own variant: act and body alone, with keys in the task's order."""

    teaching = _LEAN_PRIMER
    own_reply = "json"
    is_urusilla = False
    has_envelope = False

    def write(self, body: dict[str, Any], act: str, position: Position) -> str:
        super().write(body, act, position)  # it must be valid once it has an envelope
        return canonical.minified({"act": act, "body": body})

    def parse(self, text: str) -> dict[str, Any]:
        message: dict[str, Any] = canonical.parse(text)
        normalize(_with_any_envelope(message))
        return message
