"""Our own variant of Urusilla: act and body alone, with keys in the task's order."""

from typing import Any

from urusilla_core.base import canonical
from urusilla_core.formats.base import Position
from urusilla_core.formats.builtin.urusilla import Urusilla, with_any_envelope
from urusilla_core.language import normalize

_PRIMER = """\
Messages are typed JSON. A claim's arguments hold data; a REQUEST's are the facts, then a question.
Example: {"act":"REQUEST","body":{"kind":"goal","condition":{"kind":"claim",\
"predicate":"task.answered","arguments":[{"pears":3},"How many pears?"]}}} asks for 3.
In data, "kind_" means a key named kind, and {"$int":"..."} a large integer."""


class LeanUrusilla(Urusilla):
    teaching = _PRIMER
    own_reply = "json"
    is_urusilla = False
    has_envelope = False

    def write(self, body: dict[str, Any], act: str, position: Position) -> str:
        super().write(body, act, position)  # it must be valid once it has an envelope
        return canonical.minified({"act": act, "body": body})

    def parse(self, text: str) -> dict[str, Any]:
        message: dict[str, Any] = canonical.parse(text)
        normalize(with_any_envelope(message))
        return message
