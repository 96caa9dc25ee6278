"""Shortens a long prompt for a preview, and keeps the data that its question asks about."""

import re
from collections import Counter

_WHOLE, _START, _END, _AROUND = 1200, 400, 300, 120  # characters
_MOST_PLACES, _RARE = 3, 3
_WORD = re.compile(r"\w+")


def excerpt(text: str, prompts: list[str]) -> str:
    """`prompts` are every arm's. A question stands at the end of at least one of them."""
    if len(text) <= _WHOLE:
        return text
    counts = Counter(_WORD.findall(text))
    endings = (each.rstrip().rpartition("\n")[2][-_END:] for each in prompts)
    # A question names its row by a word that the data seldom holds.
    asked = {word for each in endings for word in _WORD.findall(each) if 1 < counts[word] <= _RARE}
    hidden = (each for each in _WORD.finditer(text, _START, len(text) - _END) if each[0] in asked)
    places = sorted(hidden, key=lambda each: (counts[each[0]], -len(each[0])))[:_MOST_PLACES]
    spans = [(each.start() - _AROUND, each.end() + _AROUND) for each in places]
    shown, at = text[:_START], _START
    for start, end in sorted([*spans, (len(text) - _END, len(text))]):
        if start > at:
            shown += f" [{start - at:,} characters not shown] "
        shown, at = shown + text[max(start, at) : max(end, at)], max(end, at)
    return shown
