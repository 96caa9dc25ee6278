"""Token counts without a network. tiktoken's own loader would download, so it is never called."""

import hashlib
import os
import re
import tempfile
from binascii import a2b_base64
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

from urusilla_core import downloads
from urusilla_core.errors import InputError

TOKENIZER = "o200k_base"
Counter = Callable[[str], int]

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_O200K_SPLIT = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# tiktoken slows down quadratically on one unbroken run of characters.
_CHUNK, _SHORT_CHUNK = 50_000, 500
_ONE_RUN = re.compile(r"[^\W\d_]++|[\W_]++")
_PIECE = re.compile(
    r"[ -/:-@\[-`{-~]?[A-Za-z]+|[0-9]{1,3}| ?[!-/:-@\[-`{-~]+\n*|\s+|.", re.ASCII | re.DOTALL
)


def counter() -> Counter | None:
    """tiktoken's count, or None where no cache holds the vocabulary."""
    tiktoken_name = hashlib.sha1(
        downloads.VOCABULARY.url.encode(), usedforsecurity=False
    ).hexdigest()
    tiktoken_cache = os.environ.get("TIKTOKEN_CACHE_DIR") or os.environ.get("DATA_GYM_CACHE_DIR")
    folder = Path(tiktoken_cache or Path(tempfile.gettempdir(), "data-gym-cache"))
    for path in (downloads.VOCABULARY.cached, folder / tiktoken_name):
        try:
            return _load(path)
        except InputError:
            continue
    return None


@lru_cache(maxsize=1)
def _load(path: Path) -> Counter:
    lines = downloads.VOCABULARY.read(path).splitlines()
    import tiktoken

    # The pinned file lists its tokens in rank order.
    ranks = {a2b_base64(line.partition(b" ")[0]): rank for rank, line in enumerate(lines)}
    del lines
    encode = tiktoken.Encoding(
        TOKENIZER, pat_str=_O200K_SPLIT, mergeable_ranks=ranks, special_tokens={}
    ).encode_ordinary

    def count(text: str) -> int:
        size = _SHORT_CHUNK if len(text) > 5 * _SHORT_CHUNK and _is_unbroken(text) else _CHUNK
        return sum(len(encode(text[at : at + size])) for at in range(0, len(text), size))

    return count


def _is_unbroken(text: str) -> bool:
    """Whether some whole stretch of it is all letters, or has none."""
    starts = range(0, len(text) - _SHORT_CHUNK, _SHORT_CHUNK)
    return any(_ONE_RUN.fullmatch(text, at, at + _SHORT_CHUNK) for at in starts)


def count_all(count: Counter, texts: list[str]) -> dict[str, int]:
    """tiktoken works outside Python's global lock, so a second thread nearly halves the time."""
    halves = texts[::2], texts[1::2]
    with ThreadPoolExecutor(len(halves)) as pool:
        first, second = pool.map(lambda half: {text: count(text) for text in half}, halves)
    return first | second


def remembering(count: Counter, counts: dict[str, int]) -> Counter:
    def remembered(text: str) -> int:
        if text not in counts:
            counts[text] = count(text)
        return counts[text]

    return remembered


@lru_cache(maxsize=512)
def pieces(text: str) -> int:
    """Words, digit groups and punctuation runs: a rough count that is the same on any machine."""
    return len(_PIECE.findall(text))
