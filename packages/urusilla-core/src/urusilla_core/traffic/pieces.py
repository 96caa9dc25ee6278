"""Cuts a text into pieces that stay the same however it is quoted or embedded in another."""

import re
from collections.abc import Iterator

_BREAK = re.compile(r"""\\[nrt]?|[\n"'<>{}\u3002\uff0c\uff1a]|[.:!?;]\s""")
_SHORTEST = 24  # bytes. A shorter piece could stand in two texts by chance


def pieces_of(text: str) -> Iterator[tuple[int, int, int]]:
    """Each one's hash, start and end."""
    start = 0
    for end, following in [*(each.span() for each in _BREAK.finditer(text)), (len(text), 0)]:
        if end - start >= _SHORTEST // 3:
            piece = text[start:end].strip(" \t\r.:!?;")
            if len(piece.encode(errors="replace")) >= _SHORTEST:
                yield hash(piece), start, end
        start = following
