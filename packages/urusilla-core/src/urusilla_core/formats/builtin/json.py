"""Minified JSON. A task's facts and instruction go in one object."""

from typing import Any

from urusilla_core.base import canonical
from urusilla_core.formats.base import Format, Position


class Json(Format):
    def render(self, value: Any) -> str:
        return canonical.minified(value)

    def read(self, text: str) -> Any:
        return canonical.parse(text)

    def message(self, facts: Any, instruction: str, position: Position) -> str:
        content = {} if facts is None else {"facts": facts}
        return self.carry(content | {"instruction": instruction})
