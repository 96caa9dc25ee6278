"""Respells as JSON a `repr` that holds dates, decimals, UUIDs, enums, dataclasses or models.

It reads token by token. Nothing is evaluated, and a call that it does not know is no data.
"""

import json
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from typing import TypeVar

from urusilla_core.base import canonical
from urusilla_core.formats import python_literals

T = TypeVar("T")

_MAX_DEPTH = 24
_MARK = re.compile(r"\s*+(\S)")
_TOKEN = re.compile(
    rf"\s*+({python_literals.STRING}|-?[0-9][0-9.]*+(?:e[-+]?[0-9]++)?"
    r"|[A-Za-z_](?>[\w.]++|<locals>)*+|\S)"
)
_FIELD_NAME = re.compile(r"\s*+([A-Za-z_]\w*+)=")
_MODEL_AS_TEXT = re.compile(r"\s*+[a-z_]\w*+=\S")
_CONSTANTS = {"None": "null", "True": "true", "False": "false"}
_UTC = re.compile(r"\s*+tzinfo=(?:(?:datetime\.)?(?:timezone\.utc|UTC)|TzInfo\((?:UTC|0)\)|<UTC>)")
_NAMED_ZONE = re.compile(r"\s*+tzinfo=(?:zoneinfo\.)?ZoneInfo\(key='([\w/+-]{1,60})'\)")
_OFFSET = re.compile(
    r"\s*+tzinfo=(?:datetime\.timezone\(datetime\.timedelta\((?:days=(-1), )?seconds=(\d{1,5})\)\)"
    r"|TzInfo\((-?\d{1,5})\))"
)
_MOMENTS: dict[str, Callable[..., date | time]] = {"date": date, "datetime": datetime, "time": time}
_TEXTS = ("UUID", "PosixPath", "AnyUrl", "HttpUrl", "Url")


def read(text: str, start: int, *, with_classes: bool = True) -> tuple[str | None, int]:
    """The value at `start` as JSON, or None; and how far the reading got."""
    reader = _Reader(text, start, with_classes)
    try:
        return reader.value(0), reader.at
    except ValueError:
        return None, reader.at


def whole_text(text: str, *, with_classes: bool = True) -> str | None:
    """For `str()` of a pydantic model, which is `name=value` pairs with a space between them."""
    if not _MODEL_AS_TEXT.match(text) or "\n" in text.strip():
        return None
    reader, fields, end = _Reader(text, 0, with_classes), [], len(text.rstrip())
    try:
        while reader.at < end:
            fields.append(reader.field(0))
    except ValueError:
        return None
    return f"{{{','.join(fields)}}}" if len(fields) > 1 else None


class _Reader:
    def __init__(self, text: str, at: int, with_classes: bool) -> None:
        self._text, self.at, self._with_classes = text, at, with_classes

    def value(self, depth: int) -> str:
        return self._named(*self._value(depth))

    def _named(self, class_name: str | None, spelled: str) -> str:
        """A class's name may be the news, as in `Refused(…)`, so it becomes a key."""
        return f'{{"{class_name}":{spelled}}}' if class_name and self._with_classes else spelled

    def field(self, depth: int) -> str:
        if not (name := _FIELD_NAME.match(self._text, self.at)):
            raise ValueError
        self.at = name.end()
        return f'"{name[1]}":{self.value(depth + 1)}'

    def _value(self, depth: int) -> tuple[str | None, str]:
        """The name of its class if it is a record, and its JSON."""
        token = self._next()
        if depth > _MAX_DEPTH:
            raise ValueError
        if token in ("[", "("):
            return self._list("]" if token == "[" else ")", depth)
        if token == "{":
            return None, f"{{{','.join(self._items('}', lambda: self._pair(depth)))}}}"
        if token == "<":
            return None, self._member(depth)
        if len(token) > 1 and token[0] in "'\"":
            return None, json.dumps(python_literals.unquoted(token), ensure_ascii=False)
        if token in _CONSTANTS or canonical.NUMBER.fullmatch(token):
            return None, _CONSTANTS.get(token, token)
        if not self._text.startswith("(", self.at):
            raise ValueError
        self.at += 1
        return self._call(token.rpartition(".")[2], depth)

    def _member(self, depth: int) -> str:
        """Of an enum, as <Colour.RED: 'red'>. Its name is kept unless its value says the same."""
        name = self._next().rpartition(".")[2]
        self._expect(":")
        spelled = self.value(depth + 1)
        self._expect(">")
        if spelled.casefold() == f'"{name}"'.casefold():
            return spelled
        value = json.loads(spelled) if spelled[0] == '"' else spelled
        return json.dumps(f"{name} ({value})", ensure_ascii=False)

    def _list(self, closing: str, depth: int) -> tuple[str | None, str]:
        """Records of one class are a table, which is named once."""
        items = self._items(closing, lambda: self._value(depth + 1))
        if len(names := {name for name, _ in items}) == 1:
            return names.pop(), f"[{','.join(spelled for _, spelled in items)}]"
        return None, f"[{','.join(self._named(*item) for item in items)}]"

    def _pair(self, depth: int) -> str:
        key = self.value(depth + 1)
        self._expect(":")
        return f"{key}:{self.value(depth + 1)}"

    def _call(self, name: str, depth: int) -> tuple[str | None, str]:
        if name in _MOMENTS:
            return None, self._moment(name, depth)
        if name == "Decimal" or name in _TEXTS:
            spelled = self.value(depth + 1)
            self._expect(")")
            is_number = name == "Decimal" and canonical.NUMBER.fullmatch(spelled[1:-1])
            return None, spelled[1:-1] if is_number and spelled[0] == '"' else spelled
        if not ((name[:1].isupper() and name.isascii()) or name == "timedelta"):
            raise ValueError
        return name, f"{{{','.join(self._items(')', lambda: self.field(depth)))}}}"

    def _moment(self, name: str, depth: int) -> str:
        parts = self._items(")", lambda: self._zone() or int(self.value(depth + 1)))
        zone = parts.pop() if parts and isinstance(parts[-1], str) else ""
        try:
            return f'"{_MOMENTS[name](*parts).isoformat()}{zone}"'
        except (TypeError, OverflowError):
            raise ValueError from None

    def _zone(self) -> str | None:
        """As it follows a time in ISO 8601, or for a named zone in RFC 9557."""
        if found := _UTC.match(self._text, self.at):
            zone = "Z"
        elif found := _NAMED_ZONE.match(self._text, self.at):
            zone = f"[{found[1]}]"
        elif found := _OFFSET.match(self._text, self.at):
            offset = timedelta(int(found[1] or 0), int(found[2] or found[3]))
            zone = time(tzinfo=timezone(offset)).isoformat().removeprefix("00:00:00")
        else:
            return None
        self.at = found.end()
        return zone

    def _items(self, closing: str, item: Callable[[], T]) -> list[T]:
        items: list[T] = []
        while not self._takes(closing):
            items.append(item())
            if not self._takes(","):
                self._expect(closing)
                break
        return items

    def _next(self) -> str:
        if not (token := _TOKEN.match(self._text, self.at)):
            raise ValueError
        self.at = token.end()
        return token[1]

    def _takes(self, mark: str) -> bool:
        found = _MARK.match(self._text, self.at)
        if found and found[1] == mark:
            self.at = found.end()
            return True
        return False

    def _expect(self, mark: str) -> None:
        if not self._takes(mark):
            raise ValueError
