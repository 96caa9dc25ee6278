"""Reads a text in bounded steps, since a regex keeps the app's other threads waiting."""

import contextlib
import re
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

MASK = "[REDACTED]"
STEP = 65_536
_PIECE = 16_384
Edit = tuple[int, int, str]  # a span, and what takes its place

# Common words that only begin alike are passed over, since each stem costs time.
_STEM = re.compile(
    r"pass(?!enger|port|ed|ing)|pw|psk|secret|key|token|cookie|cred(?!i)|auth(?!or(?!iz))|_pat(?!h)"
    r"|sig(?=nature|[^a-z])|identified"
)
_NO_VALUE = ("null", "true", "false", "None", "True", "False")
_GAP = re.compile(r'[\s"](?<!(?i:bearer) )')
# Each level of quoting doubles the backslashes, and adds one before a quote.
QUOTED = r"""(?P<e>\\*+)(?P<q>["'`])(?P<text>.*?(?<!\\)(?:(?P=e)(?P=e)\\\\)*)(?P=e)(?P=q)"""
_TOKEN = re.compile(
    rf"""(?x) (?>\s|\\+[nt])*+ (?: (?P<mark>[][(){{}},])
    | (?:b?{QUOTED}|(?P<bare>[^][(){{}},\s"'\\:]++)) (?P<is_key>\s*+:)? )"""
)


class OutOfTimeError(Exception):
    """The text could not be masked before the deadline."""


@dataclass(slots=True)
class _Limit:
    seconds: float
    unwatched_until: float  # by the wall clock, which is far quicker to read than a thread's own
    deadline: float | None = None


_UNWATCHED_S = 0.01
_limit: ContextVar[_Limit | None] = ContextVar("urusilla_masking_limit", default=None)


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Of this thread's own work, so that a busy machine does not cost a call its text."""
    unwatched = min(seconds, _UNWATCHED_S)
    token = _limit.set(_Limit(seconds - unwatched, time.monotonic() + unwatched))
    try:
        yield
    finally:
        _limit.reset(token)


def check_the_time() -> None:
    if (limit := _limit.get()) and time.monotonic() >= limit.unwatched_until:
        now = time.thread_time()
        limit.deadline = limit.deadline or now + limit.seconds
        if now >= limit.deadline:
            raise OutOfTimeError


def stems(text: str) -> Iterator[tuple[int, int]]:
    """The span of each word that may be part of a secret's name."""
    for at in range(0, len(text), STEP):
        # Lower case with every character in its place, which str.lower() does not promise.
        lower = text[at : at + STEP + 16].encode("ascii", "replace").lower().decode()
        for found in _STEM.finditer(lower):
            check_the_time()
            if found.start() < STEP:
                yield at + found.start(), at + found.end()


def pieces(text: str) -> Iterator[str]:
    """The text, cut where no key can be."""
    at = 0
    while at < len(text):
        check_the_time()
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
        check_the_time()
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
