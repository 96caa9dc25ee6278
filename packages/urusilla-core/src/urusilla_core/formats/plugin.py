"""Another package's format, with each of its faults turned into one clear error."""

from importlib.metadata import EntryPoint
from typing import Any, NoReturn

from urusilla_core import canonical, redaction
from urusilla_core.errors import InputError
from urusilla_core.formats.base import CannotCarry, Format


class Plugin(Format):
    def __init__(self, entry: EntryPoint) -> None:
        self._entry = entry
        try:
            loaded = entry.load()
            self._format = loaded() if isinstance(loaded, type) else loaded
        except Exception as error:
            self._refuse(f"cannot be loaded ({_describe(error)})")
        self.teaching = getattr(self._format, "teaching", "")
        if not isinstance(self.teaching, str):
            self._refuse("has a `teaching` that is not text")

    def render(self, value: Any) -> str:
        try:
            # A copy, since other arms render the same value.
            text = self._format.render(canonical.parse(canonical.minified(value)))
        except CannotCarry:
            raise
        except Exception as error:
            self._refuse(f"raised {_describe(error)} in render()")
        if not (isinstance(text, str) and canonical.is_unicode(text)):
            self._refuse("returned something other than text from render()")
        return text

    def read(self, text: str) -> Any:
        try:
            return self._format.read(text)
        except Exception as error:
            raise ValueError(f"read() raised {_describe(error)}") from None

    def carry(self, value: Any) -> str:
        text = self.render(value)
        try:
            back = self.read(text)
        except ValueError as error:
            self._refuse(f"cannot read back what it rendered: {error}")
        if not canonical.same(back, value):
            given, returned = (canonical.clip(repr(each), 100) for each in (value, back))
            self._refuse(f"does not round-trip: {given} was read back as {returned}")
        return text

    def _refuse(self, problem: str) -> NoReturn:
        message = (
            f"The format {self._entry.name!r} {problem}. Correct {self._entry.value}, or have its "
            "render() raise CannotCarry for a value that it cannot write."
        )
        raise InputError(redaction.mask_text(message)[0]) from None


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {canonical.clip(' '.join(str(error).split()), 200)}"
