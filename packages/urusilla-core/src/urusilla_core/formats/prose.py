"""Concise text: words without JSON's quotes and braces, except where they would be ambiguous."""

import re
from collections.abc import Iterator
from typing import Any

from urusilla_core.base import canonical, memo
from urusilla_core.formats.base import Format, Position
from urusilla_core.formats.tabular import typed

_PLAIN_TEXT = re.compile(r"[^\s\"(\[{;][^\x00-\x1f;]*(?<!\s)")
_MARKS = re.compile(r'"(?>[^"\\]++|\\.)*+(?:"|(?P<unclosed>))|[()]|[;,] ')
_MARKS_AMONG_WORDS = re.compile(r"[()]|[;,] ")


class Raw(Format):
    own_reply = "lines"
    is_prose = True

    def render(self, value: Any) -> str:
        if isinstance(value, dict) and value:
            return "\n".join(f"{key}: {_phrase(item)}" for key, item in value.items())
        return _phrase(value)

    def read(self, text: str) -> Any:
        """The likeliest reading. A list of one, for example, reads as its item."""
        lines = [line.partition(": ") for line in text.split("\n")]
        try:
            if text[:1] != '"' and all(colon for _, colon, _ in lines):
                return {key: _read_phrase(phrase) for key, _, phrase in lines}
            return _read_phrase(text)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None

    def message(self, facts: Any, instruction: str, position: Position) -> str:
        if facts is None:
            return instruction
        return f"{facts if isinstance(facts, str) else self.render(facts)}\n{instruction}"


@memo.for_short_texts
def _word(text: str, nested: bool) -> str:
    plain = _PLAIN_TEXT.fullmatch(text) and canonical.scalar(text) is text and text != "null"
    return text if plain and not (nested and "," in text) else canonical.minified(text)


def _phrase(value: Any, nested: bool = False) -> str:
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


def _read_phrase(text: str, *, bracketed: bool = False) -> Any:
    if len(records := _split(text, "; ")) > 1:
        return [_read_phrase(record, bracketed=True) for record in records]
    items = _split(text, ", ")
    if len(items) == 1 and not bracketed:
        return _read_word(text)
    pairs = [item.partition(" ") for item in items]
    if all(space and key[:1] not in '"(' for key, space, _ in pairs):
        return {key: _read_word(word) for key, _, word in pairs}
    return [_read_word(item) for item in items]


def _read_word(text: str) -> Any:
    if text.startswith("(") and text.endswith(")"):
        return _read_phrase(text[1:-1], bracketed=True)
    return canonical.parse(text) if text.startswith(('"', "[", "{")) else typed(text)


def _marks(text: str) -> Iterator[re.Match[str]]:
    for mark in _MARKS.finditer(text):
        if mark["unclosed"] is not None:  # then no later quote closes either, so none is tried
            yield from _MARKS_AMONG_WORDS.finditer(text, mark.start())
            return
        yield mark


def _split(text: str, separator: str) -> list[str]:
    """At each separator outside quotes and brackets."""
    parts, start, depth = [], 0, 0
    for mark in _marks(text):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if mark[0] == separator and not depth:
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [*parts, text[start:]]
