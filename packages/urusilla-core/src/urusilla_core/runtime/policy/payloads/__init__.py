"""Finds the data in a message: whole, fenced or inside prose. Time grows with its size alone."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from urusilla_core.base import files
from urusilla_core.chat import Message
from urusilla_core.formats import python_literals
from urusilla_core.runtime.policy.payloads import context, reprs, values

MIN_CHARACTERS = 40
MAX_CHARACTERS = 4 * files.MIB  # a longer message passes unchanged

_OPENING = re.compile(r"[\[{]|(?<![\w.])(?:[\w.]{1,80}<locals>\.)?[A-Z]\w{0,60}+\((?=\w{1,60}+=)")
_UP_TO_A_BRACKET = re.compile(
    rf"(?>[-+.,:0-9eE\s]++|{python_literals.STRING}|[tT]rue|[fF]alse|null|None)*+([\[\]{{}}])?"
)
_ONE_LINE_BREAK = re.compile(r"[ \t]*\r?\n[ \t]*")


class Payload(NamedTuple):
    start: int
    end: int
    value: Any
    as_json: str  # with each number in its own digits


class Found(NamedTuple):
    text: str  # the message's, or what is inside the wrapper that it came in
    payloads: list[Payload]


def is_searched(messages: Sequence[Message], index: int) -> bool:
    """An agent's own replies and its system prompt show it how to answer, so they are left alone.

    A request's only message is its prompt, whatever its role.
    """
    return messages[index].role in ("user", "tool") or len(messages) == 1


def find(text: str) -> Found:
    if not MIN_CHARACTERS <= len(text) <= MAX_CHARACTERS:
        return Found(text, [])
    if (inner := values.inside_wrapper(text)) is not None:
        return found if (found := find(inner)).payloads else Found(text, [])
    found_here = [
        payload
        for payload in _joining_lines(text, _candidates(text))
        if payload.end - payload.start >= MIN_CHARACTERS and not _is_schema(payload.value)
    ]
    spans = context.free_to_rewrite(text, [(each.start, each.end) for each in found_here])
    return Found(text, [each for each in found_here if each.start in spans])


def _candidates(text: str) -> Iterator[Payload]:
    """Each run of brackets that holds only data. No text is scanned more than twice."""
    if whole := reprs.whole_text(text):
        yield from _parsed(len(text) - len(text.lstrip()), len(text.rstrip()), whole)
        return
    at = 0
    while opening := _OPENING.search(text, at):
        start = opening.start()
        at, is_plain = _scan(text, start) if len(opening[0]) == 1 else (opening.end(), False)
        if is_plain:
            spelled = text[start:at] if text.find("{", start, at) >= 0 else None
        else:
            spelled, end = reprs.read(text, start)
            at = max(at, end) if spelled is None else end
        if spelled and "{" in spelled:
            yield from _parsed(start, at, spelled)


def _scan(text: str, start: int) -> tuple[int, bool]:
    """Where plain data that opens at `start` ends, and whether its brackets all closed."""
    at, depth, deepest = start + 1, 1, 1
    while depth and (step := _UP_TO_A_BRACKET.match(text, at)):
        at = step.end()
        if not step[1]:
            break
        depth += 1 if step[1] in "[{" else -1
        deepest = max(deepest, depth)
    return at, not depth and deepest <= values.MAX_DEPTH


def _parsed(start: int, end: int, spelled: str) -> Iterator[Payload]:
    if (read := values.read(spelled)) and read[0]:
        yield Payload(start, end, *read)


def _joining_lines(text: str, payloads: Iterator[Payload]) -> Iterator[Payload]:
    """Objects on lines that follow one another, as in JSON lines, are the rows of one table."""
    rows: list[Payload] = []
    for payload in payloads:
        is_row = bool(rows) and isinstance(rows[-1].value, dict) and isinstance(payload.value, dict)
        if not (is_row and _ONE_LINE_BREAK.fullmatch(text, rows[-1].end, payload.start)):
            yield from _as_one(rows)
            rows = []
        rows.append(payload)
    yield from _as_one(rows)


def _as_one(rows: list[Payload]) -> list[Payload]:
    if len(rows) < 2:
        return rows
    spelled = f"[{','.join(row.as_json for row in rows)}]"
    return [Payload(rows[0].start, rows[-1].end, [row.value for row in rows], spelled)]


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict) and "type" in value and isinstance(value.get("properties"), dict)
