"""A control: the instruction alone. It shows whether the tasks need their message at all."""

from typing import Any

from urusilla_core.formats.base import CannotCarry, Format, Position


class NoFacts(Format):
    is_control = True

    def render(self, value: Any) -> str:
        raise CannotCarry

    def read(self, text: str) -> Any:
        raise ValueError("it carries nothing")

    def message(self, facts: Any, instruction: str, position: Position) -> str:
        return instruction
