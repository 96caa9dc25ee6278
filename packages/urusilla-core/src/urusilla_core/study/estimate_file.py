"""Preflight's token counts, kept so that most runs need not load the tokenizer.

They stand apart from the plan, whose digest must not depend on what a machine has cached.
"""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path

from urusilla_core.base import files, tokens
from urusilla_core.base.errors import InputError
from urusilla_core.base.files import Closed

ESTIMATES_FILE = "estimates.json"
ESTIMATES_FORMAT = "urusilla-lab-estimates/1"
Estimator = Callable[[str], int | None]


class Estimates(Closed, frozen=True):
    format: str
    counts: dict[str, int]  # by the digest of the text that was counted


def _key(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def write_estimates(folder: Path, counts: dict[str, int]) -> None:
    keyed = {_key(text): count for text, count in counts.items()}
    files.write_json(folder / ESTIMATES_FILE, Estimates(ESTIMATES_FORMAT, keyed))


def estimator(folder: Path) -> Estimator:
    """Text that preflight did not see, such as a reply, needs the tokenizer after all."""
    known: dict[str, int] = {}
    with contextlib.suppress(InputError):
        known = files.read_stored(folder / ESTIMATES_FILE, Estimates, ESTIMATES_FORMAT).counts
    counter = cache(tokens.counter)

    @lru_cache(maxsize=512)
    def estimate(text: str) -> int | None:
        if (stored := known.get(_key(text), 0)) > 0:
            return stored
        return count(text) if (count := counter()) else None

    return estimate
