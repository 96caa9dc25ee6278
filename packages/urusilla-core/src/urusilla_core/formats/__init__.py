"""Message formats. See docs/formats.md."""

from typing import Any

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.formats import registry
from urusilla_core.formats.base import CannotCarry

__all__ = ["CannotCarry", "read", "render"]


def render(name: str, value: Any) -> str:
    """A JSON value in the named format, or as minified JSON if that format cannot carry it."""
    if not canonical.is_json(value):
        raise InputError(
            "Only JSON data can be rendered: text, finite numbers, booleans, None, lists, and "
            f"dicts with text keys, up to {canonical.MAX_DEPTH} deep."
        )
    try:
        return registry.find(name).carry(value)
    except CannotCarry:
        return canonical.minified(value)


def read(name: str, text: str) -> Any:
    """The value that `render` wrote as `text`."""
    try:
        value = canonical.parse(text)
    except ValueError:
        pass
    else:
        if canonical.is_json(value) and render(name, value) == text:
            return value
    try:
        return registry.find(name).read(text)
    except ValueError as error:
        raise InputError(f"The text is not valid {name}: {error}.") from None
