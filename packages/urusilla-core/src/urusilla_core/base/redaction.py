"""Masks what is shown or published, and says what went. `masking` knows what a credential is."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from urusilla_core.base import masking
from urusilla_core.base.masking.scanning import MASK

_THOUGHT = "think|thinking|thought|reasoning"
_REASONING = re.compile(rf"(?is)[<\[]({_THOUGHT})[>\]].*?(?:[<\[]/\1[>\]]|\Z)")
# A chat template may have opened the tag, so a lone closing tag ends a trace too.
END_OF_REASONING = (
    rf"[<\[\u25c1]\|?(?:/|end_of_|end_)(?:\w{{1,12}}:)?(?:{_THOUGHT})\|?[>\]\u25b7]"
    r"|<\|channel\|>final[^{]{0,40}?<\|message\|>|<channel\|>|assistantfinal"
)
_UNOPENED_REASONING = re.compile(rf"(?is)\A.*(?:{END_OF_REASONING})")


def mask_known(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def mask_text(text: str) -> tuple[str, list[str]]:
    """`text` without its credentials, and the kind of each that was found."""
    found: Counter[str] = Counter()
    return masking.masked_text(text, found), list(found.elements())


def for_publication(text: str) -> tuple[str, list[str]]:
    """As `mask_text`, with reasoning traces left out too."""
    text, traces = _REASONING.subn("", text)
    text, unopened = _UNOPENED_REASONING.subn("", text)
    text, found = mask_text(text)
    return text, ["reasoning trace"] * (traces + unopened) + found


def mask_document(document: Any, root: str = "$") -> tuple[Any, list[str]]:
    """A masked copy of a JSON value, and the paths that changed."""
    masking.start_request()
    safe = masking.masked(document)
    return safe, list(_changed(document, safe, root))


def _changed(was: Any, now: Any, path: str) -> Iterator[str]:
    if isinstance(now, dict):
        for (old_key, old), (key, new) in zip(was.items(), now.items(), strict=True):
            if key != old_key:
                yield f"{path}.{key}"
            yield from _changed(old, new, f"{path}.{key}")
    elif isinstance(now, list | tuple):
        for index, pair in enumerate(zip(was, now, strict=True)):
            yield from _changed(*pair, f"{path}[{index}]")
    elif isinstance(now, str) and was != now:
        yield path
