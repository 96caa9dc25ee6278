"""For each value, whichever of JSON, CSV and TOON is shortest and reads back the same."""

import contextlib
from typing import Any

from urusilla_core.base import canonical, tokens
from urusilla_core.formats import registry
from urusilla_core.formats.base import CannotCarry, Format

# None needs teaching. `raw` is left out, since it has no one reading.
_CANDIDATES = ("json", "csv", "toon")


class Shortest(Format):
    picks_shortest = True

    def carrier(self, value: Any) -> tuple[str, Format]:
        rendered = []
        for form in map(registry.find, _CANDIDATES):
            with contextlib.suppress(CannotCarry):
                rendered.append((form.render(value), form))
        longest = len(rendered[0][0])
        # Reading back costs the most, so only the best is checked. Word pieces stand for tokens.
        for text, form in sorted(rendered, key=lambda each: tokens.pieces.__wrapped__(each[0])):
            with contextlib.suppress(CannotCarry, ValueError):
                if len(text) <= longest and canonical.same(self.read(text), value):
                    form.check_lines(value, text)
                    return text, form
        raise CannotCarry

    def render(self, value: Any) -> str:
        try:
            return self.carrier(value)[0]
        except CannotCarry:
            return canonical.minified(value)

    def carry(self, value: Any) -> str:
        return self.render(value)

    def read(self, text: str) -> Any:
        """CSV and TOON read some of each other's texts, so CSV counts only as it is written."""
        with contextlib.suppress(ValueError):
            return canonical.parse(text)
        csv = registry.find("csv")
        with contextlib.suppress(ValueError, CannotCarry):
            if csv.render(value := csv.read(text)) == text:
                return value
        return registry.find("toon").read(text)
