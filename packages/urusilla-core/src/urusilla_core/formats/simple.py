"""The formats that need no syntax of ours: JSON, `repr`, TOON, their shortest, and controls."""

import contextlib
import json
from typing import Any

from urusilla_core.base import canonical, tokens
from urusilla_core.formats import python_literals, registry
from urusilla_core.formats.base import CannotCarry, Format, Position


class Json(Format):
    """Minified. A task's facts and instruction go in one object."""

    def render(self, value: Any) -> str:
        return canonical.minified(value)

    def read(self, text: str) -> Any:
        return canonical.parse(text)

    def message(self, facts: Any, instruction: str, position: Position) -> str:
        content = {} if facts is None else {"facts": facts}
        return self.carry(content | {"instruction": instruction})


class PrettyJson(Format):
    def render(self, value: Any) -> str:
        return json.dumps(value, indent=2, ensure_ascii=False)

    def read(self, text: str) -> Any:
        return canonical.parse(text)


class Python(Format):
    """`repr`, which is how AutoGen and CAMEL send a tool's dict."""

    def render(self, value: Any) -> str:
        return repr(value)

    def read(self, text: str) -> Any:
        return python_literals.parse(text)


class Toon(Format):
    """By its makers' package, which is loaded only if it is used."""

    def render(self, value: Any) -> str:
        import toon_format

        if not (text := toon_format.encode(value)):  # {} is written as nothing at all
            raise CannotCarry
        return text

    def read(self, text: str) -> Any:
        import toon_format

        try:
            return toon_format.decode(text)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None


# None needs teaching. `raw` is left out, since it has no one reading.
_CANDIDATES = ("json", "csv", "toon")


class Shortest(Format):
    """For each value, whichever candidate is shortest and reads back the same."""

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


class AsIs(Format):
    """Captured traffic, unchanged."""

    keeps_traffic = True

    def render(self, value: Any) -> str:
        raise CannotCarry

    def read(self, text: str) -> Any:
        raise ValueError("it has no syntax of its own")

    def message(self, facts: Any, instruction: str, position: Position) -> str:
        if not isinstance(facts, str | None):
            raise ValueError(
                "`as-is` sends captured text unchanged, and these facts are data. Use `python` or "
                "`json` in its place, or write the study with `init --from`"
            )
        return super().message(facts, instruction, position)


class NoFacts(Format):
    """A control: the instruction alone. It shows whether the tasks need their message at all."""

    is_control = True

    def render(self, value: Any) -> str:
        raise CannotCarry

    def read(self, text: str) -> Any:
        raise ValueError("it carries nothing")

    def message(self, facts: Any, instruction: str, position: Position) -> str:
        return instruction
