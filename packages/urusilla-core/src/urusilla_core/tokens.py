"""Token counts without a network. tiktoken's own loader would download, so it is never called."""

import hashlib
import io
import os
import re
import tempfile
from binascii import a2b_base64
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import chain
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
_CHUNK, _SHORT_CHUNK, _LONG_TEXT = 50_000, 500, 2_500
_BATCH = 500
_END = "\uffff"  # parts the texts of a batch
_ONE_RUN = re.compile(r"[^\W\d_]++|[\W_]++")
_PIECE = re.compile(
    r"[ -/:-@\[-`{-~]?[A-Za-z]+|[0-9]{1,3}| ?[!-/:-@\[-`{-~]+\n*|\s+|.", re.ASCII | re.DOTALL
)


class Tokenizer:
    """A `Counter` that gives tiktoken's count."""

    def __init__(self, ranks: dict[bytes, int]) -> None:
        import tiktoken

        self._end = len(ranks)
        self._encoding = tiktoken.Encoding(
            TOKENIZER, pat_str=_O200K_SPLIT, mergeable_ranks=ranks, special_tokens={_END: self._end}
        )

    def __call__(self, text: str) -> int:
        size = _SHORT_CHUNK if len(text) > _LONG_TEXT and _is_unbroken(text) else _CHUNK
        encode = self._encoding.encode_ordinary
        return sum(len(encode(text[at : at + size])) for at in range(0, len(text), size))

    def count_all(self, texts: Sequence[str]) -> Iterator[tuple[str, int]]:
        """Starts at once, in other threads. tiktoken works outside Python's global lock, and is
        given many texts at a time so that it seldom has to wait for it."""
        pool = ThreadPoolExecutor(2)
        batches = (texts[at : at + _BATCH] for at in range(0, len(texts), _BATCH))
        counted = pool.map(self._count_batch, batches)
        pool.shutdown(wait=False)
        return zip(texts, chain.from_iterable(counted), strict=True)

    def _count_batch(self, texts: Sequence[str]) -> list[int]:
        joinable = ["" if len(text) > _LONG_TEXT or _END in text else text for text in texts]
        ids = self._encoding.encode(_END.join([*joinable, ""]), allowed_special="all")
        counts, start = [], 0
        for text in texts:
            end = ids.index(self._end, start)
            counts.append(end - start or self(text))
            start = end + 1
        return counts


def counter() -> Tokenizer | None:
    """None where no cache holds the vocabulary."""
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
def _load(path: Path) -> Tokenizer:
    # The pinned file lists its tokens in rank order, each before its rank.
    lines = io.BytesIO(downloads.VOCABULARY.read(path))
    return Tokenizer({a2b_base64(line.partition(b" ")[0]): rank for rank, line in enumerate(lines)})


def _is_unbroken(text: str) -> bool:
    """Whether some whole stretch of it is all letters, or has none."""
    starts = range(0, len(text) - _SHORT_CHUNK, _SHORT_CHUNK)
    return any(_ONE_RUN.fullmatch(text, at, at + _SHORT_CHUNK) for at in starts)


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
