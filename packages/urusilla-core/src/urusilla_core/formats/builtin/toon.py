"""TOON, by its makers' package."""

from typing import Any

import toon_format

from urusilla_core.formats.base import CannotCarry, Format


class Toon(Format):
    def render(self, value: Any) -> str:
        if not (text := toon_format.encode(value)):  # {} is written as nothing at all
            raise CannotCarry
        return text

    def read(self, text: str) -> Any:
        try:
            return toon_format.decode(text)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
