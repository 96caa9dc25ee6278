"""What a format is. Nothing here, or in any format, is ever handed an expected answer."""

import json
import re
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec

from urusilla_core.base import canonical

ReplyShape = Literal["json", "lines", "resolve", "bare"]


_ESCAPE_OR_BREAK = re.compile(r"(\\\\)|\\[nrf]|\\u00(?:0b|1[c-e])|[\x85\u2028\u2029]")  # in JSON


class CannotCarry(Exception):
    """A format has no way to write this value, which then goes as minified JSON."""


class Position(NamedTuple):
    """Tells one message from another, for a format whose messages have ids."""

    conversation: str
    turn: int


class Format(ABC):
    name = ""  # as the registry knows it
    picks_shortest = False  # it leaves a payload alone unless it can shorten it
    teaching = ""  # sent once, ahead of the first message
    own_reply: ReplyShape = "json"  # how it is answered under `replies = "own-format"`
    is_prose = False  # its messages are checked word by word, since prose has no one reading
    is_urusilla = False  # the Lab's language, to which `teaching`, `route` and `fallback` apply
    has_envelope = False  # ids and addresses, which no model is asked to write
    is_control = False  # it leaves the facts out, and is never recommended
    keeps_traffic = False  # it stands for whatever the app sends today

    @abstractmethod
    def render(self, value: Any) -> str:
        """May raise `CannotCarry`."""

    @abstractmethod
    def read(self, text: str) -> Any:
        """Raises ValueError for text that is not in this format."""

    def carry(self, value: Any) -> str:
        """`render`, read back and compared, so that no format wins by losing data."""
        text = self.render(value)
        try:
            if canonical.same(self.read(text), value):
                return text
        except ValueError:
            pass
        raise CannotCarry

    def check_lines(self, value: Any, text: str) -> None:
        """Refuses to write a line break inside a value as one, where it could pose as a new row."""
        if len(lines := text.splitlines()) == 1:
            return
        spelled = msgspec.json.encode(value).decode()
        if spelled.isascii() and "\\" not in spelled:
            return
        flat, breaks = _ESCAPE_OR_BREAK.subn(lambda found: found[1] or " ", spelled)
        if (
            breaks
            and flat != spelled
            and len(self.render(json.loads(flat)).splitlines()) != len(lines)
        ):
            raise CannotCarry

    def message(self, facts: Any, instruction: str, position: Position) -> str:
        """One task's message. `facts` is None where the task has none."""
        if facts is None:
            return instruction
        return facts_then_instruction(
            facts if isinstance(facts, str) else self.carry(facts), instruction
        )

    def carrier(self, value: Any) -> "tuple[str, Format]":
        """`carry` for an app's payload, and the format that the text is in."""
        self.check_lines(value, text := self.carry(value))
        return text, self

    def as_written(self, text: str) -> str:
        """The part of `render`'s text that a model writes, where the harness adds an envelope."""
        return text

    def read_written(self, text: str) -> Any:
        """`read`, for what a model wrote."""
        return self.read(text)

    def content_of(self, message: str) -> str:
        """The part of a ready-made message that states the task."""
        return message


def facts_then_instruction(facts: str, instruction: str) -> str:
    return f"{facts}\n\n{instruction}"


def without_fields(value: Any, names: tuple[str, ...]) -> Any:
    """`value` with every field of these names left out, at any depth.

    A dotted name is also a path, such as `orders.notes`. Lists need no step. `*` is any field.
    """
    return _without(value, _paths(names), ()) if names else value


_Path = tuple[str, ...]


@lru_cache(maxsize=256)
def _paths(names: tuple[str, ...]) -> tuple[_Path, ...]:
    steps = (tuple(re.sub(r"\[\*?\]", "", name).split(".")) for name in names)
    return tuple({*((name,) for name in names), *steps})


def _without(value: Any, paths: tuple[_Path, ...], begun: tuple[_Path, ...]) -> Any:
    """`begun` holds the rest of each path that has matched down to here."""
    if isinstance(value, list):
        return [_without(item, paths, begun) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        rests = tuple(path[1:] for path in (*paths, *begun) if path[0] in (key, "*"))
        if len(value) == 1 and key[:1].isupper():  # the name of a record's class needs no step
            rests += begun
        if () not in rests:
            kept[key] = _without(item, paths, rests)
    return kept
