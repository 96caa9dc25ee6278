"""Tells callers that have no name apart, by their instructions. A log and an app get one label."""

import re
import zlib
from functools import lru_cache

from urusilla_core.base import canonical
from urusilla_core.base.masking import masked
from urusilla_core.chat import Request

_TELLING_CHARACTERS, _SHOWN_CHARACTERS = 200, 32
_LABEL = re.compile(r"\(.* #[0-9a-f]{3}\)", re.DOTALL)


def label_of(request: Request) -> str | None:
    """Such as "(Pick the next speaker… #3fa)". A lone message holds its own instructions."""
    first = request.messages[0] if request.messages else None
    if first and first.text and (first.role == "system" or len(request.messages) == 1):
        return _label(first.text[:_TELLING_CHARACTERS])
    return None


@lru_cache(maxsize=1024)
def _label(start: str) -> str:
    words = " ".join(re.sub(r"\d+", "0", masked(start)).split())  # a clock makes no new caller
    digest = zlib.crc32(words[: _TELLING_CHARACTERS - 50].encode()) >> 20
    return f"({canonical.clip(words, _SHOWN_CHARACTERS)} #{digest:03x})"


def is_a_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(name))
