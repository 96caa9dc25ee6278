"""Token counts without a network. tiktoken's own loader would download, so it is never called."""

import contextlib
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

from urusilla_core.base import downloads
from urusilla_core.base.errors import InputError

TOKENIZER = "o200k_base"
Counter = Callable[[str], int]

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
# o200k_base's own pattern also has `\s+(?!\S)`, which parts a run of blanks from its last one where
# text follows. That look-ahead makes tiktoken four times slower, so we mark those places instead.
_O200K_SPLIT = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+"
)
_BLANKS = r"\t\v\f \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"  # as in tiktoken
_TWO_BLANKS = re.compile(f"[{_BLANKS}][{_BLANKS}]")
_BEFORE_LAST_BLANK = re.compile(rf"(?<=[{_BLANKS}])(?=[{_BLANKS}][^{_BLANKS}\r\n])")
# Special tokens that no text holds: one for those places, and one to end each text of a batch.
_BREAK, _END = (f"<{os.urandom(8).hex()}>" for _ in range(2))
_BATCH = 500
# tiktoken slows down quadratically on one unbroken run of characters.
_CHUNK, _SHORT_CHUNK, _LONG_TEXT = 50_000, 500, 2_500
_ONE_RUN = re.compile(r"[^\W\d_]++|[\W_]++")
_PIECE = re.compile(
    r"[ -/:-@\[-`{-~]?[A-Za-z]+|[0-9]{1,3}| ?[!-/:-@\[-`{-~]+\n*|\s+|.", re.ASCII | re.DOTALL
)


class Tokenizer:
    """A `Counter` that gives tiktoken's count."""

    def __init__(self, ranks: dict[bytes, int]) -> None:
        import tiktoken

        self._end = len(ranks)
        marks = {_END: self._end, _BREAK: self._end + 1}
        self._encoding = tiktoken.Encoding(
            TOKENIZER, pat_str=_O200K_SPLIT, mergeable_ranks=ranks, special_tokens=marks
        )

    def __call__(self, text: str) -> int:
        return self._count([text])[0]

    @contextlib.contextmanager
    def counting(self, texts: Sequence[str]) -> Iterator[dict[str, int]]:
        """Counts in another thread while the block runs, and fills the dict when it ends.

        tiktoken works outside Python's global lock, and gets many texts at a time so that it seldom
        has to wait for it.
        """
        pool, counts = ThreadPoolExecutor(1), dict[str, int]()
        try:
            batches = (texts[at : at + _BATCH] for at in range(0, len(texts), _BATCH))
            counted = pool.map(self._count, batches)
            yield counts
            counts.update(zip(texts, chain.from_iterable(counted), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)

    def _count(self, texts: Sequence[str]) -> list[int]:
        marked = [_marked(text) for text in texts]
        joined = "".join([text + _END for text in marked])
        ids = self._encoding.encode(joined, allowed_special="all", disallowed_special=())
        counts, start = [], 0
        for text in marked:
            end = ids.index(self._end, start)
            counts.append(end - start - text.count(_BREAK))
            start = end + 1
        return counts


def _marked(text: str) -> str:
    """With a `_BREAK` wherever tiktoken is to start afresh."""
    size = _SHORT_CHUNK if len(text) > _LONG_TEXT and _is_unbroken(text) else _CHUNK
    chunks = [text[at : at + size] for at in range(0, len(text), size)]
    if _TWO_BLANKS.search(text):
        chunks = [_BEFORE_LAST_BLANK.sub(_BREAK, chunk) for chunk in chunks]
    return _BREAK.join(chunks)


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
