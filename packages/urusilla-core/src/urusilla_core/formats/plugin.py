"""Another package's format, with each of its faults turned into one clear error."""

from importlib.metadata import EntryPoint
from typing import Any, NoReturn, TypeGuard

from urusilla_core.base import canonical, redaction
from urusilla_core.base.errors import InputError
from urusilla_core.formats.base import CannotCarry, Format

_FAULTS = (Exception, SystemExit)


class Plugin(Format):
    def __init__(self, entry: EntryPoint) -> None:
        self._entry, self.name = entry, entry.name
        try:
            loaded = entry.load()
            # The reader is another object, so that only the text can carry the value to it.
            self._writer, self._reader = (
                loaded() if isinstance(loaded, type) else loaded for _ in range(2)
            )
            self.teaching = getattr(self._writer, "teaching", "")
        except _FAULTS as error:
            self._refuse(f"cannot be loaded ({_describe(error)})")
        if not _is_text(self.teaching):
            self._refuse("has a `teaching` that is not text")

    def render(self, value: Any) -> str:
        try:
            # A copy, since other arms render the same value.
            text = self._writer.render(canonical.parse(canonical.minified(value)))
        except CannotCarry:
            raise
        except _FAULTS as error:
            self._refuse(f"raised {_describe(error)} in render()")
        if not _is_text(text):
            self._refuse("returned something other than text from render()")
        return text

    def read(self, text: str) -> Any:
        try:
            return self._reader.read(text)
        except _FAULTS as error:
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


def _is_text(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and canonical.is_unicode(value)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {canonical.clip(' '.join(str(error).split()), 200)}"
