"""The binary frame: header, string dictionary, envelope, typed values, checksum."""

import hashlib
import struct
from collections import Counter
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from urusilla_core.base.canonical import walk
from urusilla_core.base.errors import DecodeError, ValidationError
from urusilla_core.language import grammar
from urusilla_core.language.grammar import normalize

# The Capsule's `magic_hex` is wrong; its conformance vector starts with these bytes.
_MAGIC = b"URSL\x01"
_FLAGS = b"\x01"
_CHECKSUM_BYTES = 16
_NULL, _FALSE, _TRUE, _UINT, _SINT, _FLOAT, _STRING, _BYTES, _LIST, _MAP = range(10)


def encode(message: Mapping[str, Any]) -> bytes:
    """The one canonical frame of `message`."""
    return _frame(normalize(message))


def decode(frame: bytes) -> dict[str, Any]:
    """The message in `frame`, which must be exactly what `encode` would write."""
    if not isinstance(frame, bytes | bytearray | memoryview):
        raise DecodeError("a frame must be bytes")
    frame = bytes(frame)
    try:
        message = normalize(_Reader(_payload(frame)).message())
        canonical = _frame(message)
    except ValidationError as error:
        raise DecodeError(f"the frame holds an invalid message: {error}") from None
    if canonical != frame:
        raise DecodeError("the frame is not canonical")
    return message


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_CHECKSUM_BYTES]


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def _dictionary(message: dict[str, Any]) -> dict[str, bytes]:
    """Each string with its encoded index, in wire order."""
    counted = [message[name] for name in ("sender", "schema", "recipients", "body", "meta")]
    counts = Counter(item for item, _ in walk(counted) if isinstance(item, str))
    if len(counts) > grammar.MAX_DICTIONARY_ITEMS:
        raise ValidationError(f"more than {grammar.MAX_DICTIONARY_ITEMS} distinct strings")
    ordered = sorted(counts, key=lambda text: (-counts[text], len(text.encode()), text))
    return {text: _varint(index) for index, text in enumerate(ordered)}


def _frame(message: dict[str, Any]) -> bytes:
    strings = _dictionary(message)
    out = bytearray(_varint(len(strings)))
    for text in strings:
        data = text.encode()
        out += _varint(len(data)) + data
    out += UUID(message["id"]).bytes + UUID(message["session"]).bytes
    out += strings[message["sender"]] + _varint(len(message["recipients"]))
    for recipient in message["recipients"]:
        out += strings[recipient]
    out.append(grammar.ACTS.index(message["act"]))
    out += b"\0" if message["reply_to"] is None else b"\1" + UUID(message["reply_to"]).bytes
    out += strings[message["schema"]]
    out += _varint(message["logical_clock"]) + _varint(message["expires_ms"])
    out += _varint(0 if message["confidence_ppm"] is None else message["confidence_ppm"] + 1)
    out.append(sum(1 << grammar.ACTS.index(act) for act in message["expected"]))
    _write_value(out, message["body"], strings)
    _write_value(out, message["meta"], strings)

    checked = _MAGIC + _FLAGS + _varint(len(out)) + out
    if len(checked) + _CHECKSUM_BYTES > grammar.MAX_FRAME_BYTES:
        raise ValidationError(f"the frame would be over {grammar.MAX_FRAME_BYTES} bytes")
    return checked + _checksum(checked)


def _write_value(out: bytearray, value: Any, strings: dict[str, bytes]) -> None:
    if isinstance(value, str):
        out.append(_STRING)
        out += strings[value]
    elif isinstance(value, dict):
        out.append(_MAP)
        out += _varint(len(value))
        for key, item in value.items():
            out += strings[key]
            _write_value(out, item, strings)
    elif isinstance(value, list):
        out.append(_LIST)
        out += _varint(len(value))
        for item in value:
            _write_value(out, item, strings)
    elif value is None:
        out.append(_NULL)
    elif isinstance(value, bool):
        out.append(_TRUE if value else _FALSE)
    elif isinstance(value, int):
        out.append(_UINT if value >= 0 else _SINT)
        out += _varint(value if value >= 0 else -2 * value - 1)
    elif isinstance(value, float):
        out += struct.pack(">Bd", _FLOAT, value)
    else:
        out.append(_BYTES)
        out += _varint(len(value)) + value


def _payload(frame: bytes) -> bytes:
    if len(frame) > grammar.MAX_FRAME_BYTES:
        raise DecodeError(f"the frame is over {grammar.MAX_FRAME_BYTES} bytes")
    header = _Reader(frame)
    if header.take(len(_MAGIC)) != _MAGIC:
        raise DecodeError("not an Urusilla 0.1 frame: wrong magic or version")
    if header.take(1) != _FLAGS:
        raise DecodeError("the frame has unknown flags")
    length = header.varint()
    if header.position + length + _CHECKSUM_BYTES != len(frame):
        raise DecodeError("payload length does not match frame length")
    if _checksum(frame[:-_CHECKSUM_BYTES]) != frame[-_CHECKSUM_BYTES:]:
        raise DecodeError("checksum mismatch")
    return header.take(length)


class _Reader:
    """Reads within the limits. Whether the bytes were canonical is left to re-encoding."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._strings: list[str] = []
        self._values = 0
        self.position = 0

    def take(self, size: int) -> bytes:
        start = self.position
        self.position += size
        if self.position > len(self._data):
            raise DecodeError("the frame ends too early")
        return self._data[start : self.position]

    def varint(self, limit: int = grammar.UINT_MAX, what: str = "an integer") -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                if number > limit:
                    raise DecodeError(f"{what} is over the limit of {limit}")
                return number
        raise DecodeError(f"{what} is longer than 64 bits")

    def message(self) -> dict[str, Any]:
        for _ in range(self.varint(grammar.MAX_DICTIONARY_ITEMS, "the dictionary size")):
            data = self.take(self.varint(grammar.MAX_STRING_BYTES, "a string's length"))
            try:
                self._strings.append(data.decode())
            except UnicodeDecodeError:
                raise DecodeError("a dictionary entry is not UTF-8") from None
        message: dict[str, Any] = {
            "id": self._uuid(),
            "session": self._uuid(),
            "sender": self._string(),
            "recipients": [self._string() for _ in self._items()],
            "act": grammar.ACTS[self.varint(len(grammar.ACTS) - 1, "the act code")],
            "reply_to": self._uuid() if self.take(1)[0] else None,
            "schema": self._string(),
            "logical_clock": self.varint(),
            "expires_ms": self.varint(),
        }
        confidence, expected = self.varint(), self.take(1)[0]
        return message | {
            "confidence_ppm": confidence - 1 if confidence else None,
            "expected": [act for bit, act in enumerate(grammar.ACTS) if expected >> bit & 1],
            "body": self._value(0),
            "meta": self._value(0),
        }

    def _uuid(self) -> str:
        return str(UUID(bytes=self.take(16)))

    def _string(self) -> str:
        return self._strings[self.varint(len(self._strings) - 1, "a dictionary index")]

    def _items(self) -> range:
        return range(self.varint(grammar.MAX_COLLECTION_ITEMS, "a collection's size"))

    def _value(self, depth: int) -> Any:
        self._values += 1
        if depth > grammar.MAX_DEPTH or self._values > grammar.MAX_VALUES:
            raise DecodeError("the frame's values are too many or nested too deeply")
        tag = self.take(1)[0]
        if tag == _STRING:
            return self._string()
        if tag == _MAP:
            return {self._string(): self._value(depth + 1) for _ in self._items()}
        if tag == _LIST:
            return [self._value(depth + 1) for _ in self._items()]
        if tag <= _TRUE:
            return (None, False, True)[tag]
        if tag == _UINT:
            return self.varint()
        if tag == _SINT:
            zigzag = self.varint()
            return zigzag >> 1 ^ -(zigzag & 1)
        if tag == _FLOAT:
            return struct.unpack(">d", self.take(8))[0]
        if tag == _BYTES:
            return self.take(self.varint())
        raise DecodeError(f"unknown value tag {tag}")
