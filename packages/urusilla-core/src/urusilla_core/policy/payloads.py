"""Finds JSON and Python data in a message: whole, fenced or inside prose. Time is linear."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from urusilla_core import canonical, files
from urusilla_core.formats import python_literals

MIN_CHARACTERS = 40
MAX_CHARACTERS = 4 * files.MIB
MAX_DEPTH = 32
# An agent's own replies and its system prompt show it how to answer, so they are left alone.
ROLES = ("user", "tool")

_OPENING = re.compile(r"[\[{]")
_UP_TO_A_BRACKET = re.compile(
    rf"(?:[-+.,:0-9eE\s]++|{python_literals.STRING}|[tT]rue|[fF]alse|null|None)*+([\[\]{{}}])?"
)
_INSIDE_MORE_DATA = re.compile(r"""\s*+[\]}]|, ?\n? *+[\[{'"]""")
_OPENS_CODE = ("=", "(", "'", '"')
_HOW_TO_REPLY = re.compile(
    r"(?i)\b(?:(?:reply|respond|answer|return)(?: \w+){0,3} "
    r"(?:like(?: this)?|(?:in|using) (?:this|the following)(?: \w+)? (?:format|shape))"
    r"|(?:reply|response|output) format)\W{0,8}(?:json\s+)?\Z"
)
_FENCE = re.compile(r"```+([\w+-]{0,20})")
_BLANK = re.compile(r"\s{0,200}+")
_DATA_TAGS = ("", "json", "jsonc", "jsonl", "text")
_FENCE_TAG = re.compile(r"```(\w{1,20})[ \t\r]*\n\s*\Z")


class Payload(NamedTuple):
    start: int
    end: int
    value: Any


def find(text: str) -> list[Payload]:
    found = []
    for start, end in _bracketed(text):
        if not MIN_CHARACTERS <= end - start <= MAX_CHARACTERS:
            continue
        # A row of some larger thing that could not be read is no payload of its own.
        if "{" not in (data := text[start:end]) or _INSIDE_MORE_DATA.match(text, end):
            continue
        if _is_spelling_the_point(text, start):
            continue
        if (value := _parse(data)) and not _is_schema(value):
            found.append(Payload(start, end, value))
    return list(_outside_code(text, found)) if found and "```" in text else found


def _is_spelling_the_point(text: str, start: int) -> bool:
    """As in a line of code, or in an example of how to reply."""
    before = text[max(start - 100, 0) : start]
    return before[-1:] in _OPENS_CODE or bool(_HOW_TO_REPLY.search(before))


def _outside_code(text: str, found: list[Payload]) -> Iterator[Payload]:
    """A fence in a programming language holds code, unless it holds one payload and no more."""
    marks = list(_FENCE.finditer(text))
    ends = [mark.end() for mark in marks]
    for payload in found:
        index = bisect_right(ends, payload.start)
        if index % 2 and index < len(marks) and marks[index - 1][1].lower() not in _DATA_TAGS:
            before = _BLANK.fullmatch(text, ends[index - 1], payload.start)
            if not (before and _BLANK.fullmatch(text, payload.end, marks[index].start())):
                continue
        yield payload


def _bracketed(text: str) -> Iterator[tuple[int, int]]:
    """Each balanced run of brackets that holds only what data can. No text is scanned twice."""
    at = 0
    while opening := _OPENING.search(text, at):
        at, depth, deepest = opening.end(), 1, 1
        while depth and (step := _UP_TO_A_BRACKET.match(text, at)):
            at = step.end()
            if not step[1]:
                break
            depth += 1 if step[1] in "[{" else -1
            deepest = max(deepest, depth)
        if not depth and deepest <= MAX_DEPTH:
            yield opening.start(), at


def _parse(text: str) -> Any:
    try:
        value = canonical.parse(text, exact=True)
    except ValueError:
        try:
            value = python_literals.parse(text)
        except ValueError:
            return None
    # Only half a surrogate pair can still keep it from being plain data.
    may_hold_one = "\\u" in text or not canonical.is_unicode(text)
    return None if may_hold_one and not canonical.is_json(value) else value


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict) and "type" in value and isinstance(value.get("properties"), dict)


def replaced(text: str, renderings: list[tuple[Payload, str, str]]) -> str:
    """Each rendering goes on lines of its own, and a fence around it takes its format's name."""
    pieces, at, was_open = list[str](), 0, False
    for payload, rendering, name in renderings:
        before = text[at : payload.start]
        if tag := _FENCE_TAG.search(before, max(len(before) - 80, 0)):
            before = before[: tag.start(1)] + name + before[tag.end(1) :]
        at = payload.end
        is_open = "\n" in rendering or rendering[:1] not in "[{"  # no bracket shows its end
        if is_open and was_open and not before.strip():
            before = "---\n" if pieces[-1].endswith("\n") else "\n---\n"
        was_open = is_open
        if is_open:
            before = before.rstrip(" \t")
            if (before or pieces) and not before.endswith("\n"):
                before += "\n"
            if text.startswith(" ", at):
                at += 1
            if text[at : at + 1] not in "\r\n":
                rendering += "\n"
        pieces += [before, rendering]
    return "".join([*pieces, text[at:]])
