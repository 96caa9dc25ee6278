"""Captured traffic, unchanged."""

from typing import Any

from urusilla_core.formats.base import CannotCarry, Format, Position


class AsIs(Format):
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
