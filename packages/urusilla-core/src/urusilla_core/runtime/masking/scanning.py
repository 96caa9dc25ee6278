"""Reads a text in bounded steps, since a regex keeps the app's other threads waiting."""

import re
from collections.abc import Iterable, Iterator

from urusilla_core.base.redaction import MASK

STEP = 65_536
_PIECE = 16_384
Edit = tuple[int, int, str]  # a span, and what takes its place

_STEMS = ("pass", "pwd", "secret", "key", "token", "cookie", "credential", "authorization", "sig")
_STEM = re.compile("|".join(_STEMS))
_NO_VALUE = ("null", "true", "false", "None", "True", "False")
_GAP = re.compile(r'[\s"](?<!(?i:bearer) )')
# Each level of quoting doubles the backslashes, and adds one before a quote.
QUOTED = r"""(?P<e>\\*+)(?P<q>["'`])(?P<text>.*?(?<!\\)(?:(?P=e)(?P=e)\\\\)*)(?P=e)(?P=q)"""
_TOKEN = re.compile(
    rf"""(?x) (?:\s|\\+[nt])*+ (?: (?P<mark>[][(){{}},])
    | (?:b?{QUOTED}|(?P<bare>[^][(){{}},\s"'\\:]++)) (?P<is_key>\s*+:)? )"""
)


def stems(text: str) -> Iterator[tuple[int, int]]:
    """The span of each word that may be part of a secret's name."""
    for at in range(0, len(text), STEP):
        # Lower case with every character in its place, which str.lower() does not promise.
        lower = text[at : at + STEP + 16].encode("ascii", "replace").lower().decode()
        if any(stem in lower for stem in _STEMS):
            spans = (found.span() for found in _STEM.finditer(lower))
            yield from ((at + start, at + end) for start, end in spans if start < STEP)


def pieces(text: str) -> Iterator[str]:
    """The text, cut where no key can be."""
    at = 0
    while at < len(text):
        gap = _GAP.search(text, at + _PIECE, at + 2 * _PIECE)
        end = gap.start() if gap else at + 2 * _PIECE
        if (private_key := text.rfind("-----BEGIN", at + 1, end)) >= 0:
            end = private_key
        yield text[at:end]
        at = end


def leaves(text: str, at: int, quote: str) -> Iterator[tuple[list[int], Edit]]:
    """Each value up to the end of the bracket that is open at `at`, and its index at each depth.

    A number's mask is put in `quote`.
    """
    place = [0]
    while place and (token := _TOKEN.match(text, at, at + STEP)):
        at = token.end()
        if token["mark"] == ",":
            place[-1] += 1
        elif token["mark"] in ("[", "(", "{"):
            place.append(0)
        elif token["mark"]:
            place.pop()
        elif token["is_key"] or token["bare"] == "REDACTED":
            yield place, (at, at, "")
        elif token["text"]:
            yield place, (*token.span("text"), MASK)
        elif token["bare"] not in (None, *_NO_VALUE) and not text.startswith("(", at):
            yield place, (*token.span("bare"), quote + MASK + quote)


def edited(text: str, edits: Iterable[Edit]) -> str:
    parts, at = [], 0
    for start, end, mask in edits:
        parts += [text[at:start], mask]
        at = end
    return "".join([*parts, text[at:]])
