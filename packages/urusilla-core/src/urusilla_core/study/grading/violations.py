"""How a reply can break its contract.

A repair tells the model which way it was, so a plan freezes these words along with its prompts.
"""

from collections.abc import Mapping

from urusilla_core.base import canonical

WORDS = {
    "not-json": "it is not one valid JSON object",
    "not-lines": "it is not one `name: value` line a field",
    "not-urusilla": "it is not a valid Urusilla message: {}",
    "not-resolve": "its act is not RESOLVE",
    "wrong-thread": "its reply_to and session are not the request's id and session",
    "no-result": "its body has no completed result",
    "not-object": "its result is not an object",
    "schema": "${} breaks the schema's rule {}",
    "uncheckable": "it cannot be checked against the schema",
    "refusal": "it is a refusal",
    "only-reasoning": "its content is empty, and all that it wrote is in the reasoning field",
    "empty": "it is empty",
    "cut-off": "it was cut off at the output length limit",
}


class Violation(Exception):
    """Can be seen without the answer, so it alone may be repaired."""

    def __init__(self, code: str, *details: str) -> None:
        self.code, self.details = code, details

    def worded(self, words: Mapping[str, str] = WORDS) -> str:
        # Not str.format, which would let a stored plan reach into Python objects.
        first, *rest = (words.get(self.code) or WORDS[self.code]).split("{}")
        filled = (detail + piece for detail, piece in zip(self.details, rest, strict=False))
        return canonical.clip(first + "".join(filled), 190)
