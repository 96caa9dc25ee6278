"""Python's `repr`, which is how AutoGen and CAMEL send a tool's dict."""

from typing import Any

from urusilla_core.formats import python_literals
from urusilla_core.formats.base import Format


class Python(Format):
    def render(self, value: Any) -> str:
        return repr(value)

    def read(self, text: str) -> Any:
        return python_literals.parse(text)
