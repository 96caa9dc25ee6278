"""Finds a format by name: ours, or one that another package provides."""

import difflib
import pkgutil
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn, TypeGuard

from urusilla_core.base import canonical, redaction
from urusilla_core.base.errors import InputError
from urusilla_core.formats.base import CannotCarry, Format

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_FAULTS = (Exception, SystemExit)
ENTRY_POINT_GROUP = "urusilla_lab.formats"
# Each is a module and class of this package, imported when it is first asked for.
BUILT_IN = {
    "csv": "tabular:Csv",
    "toon": "simple:Toon",
    "markdown": "tabular:Markdown",
    "raw": "prose:Raw",
    "json": "simple:Json",
    "urusilla": "urusilla:Urusilla",
    "urusilla-lean": "urusilla:LeanUrusilla",
    "yaml": "yaml:Yaml",
    "python": "simple:Python",
    "json-pretty": "simple:PrettyJson",
    "shortest": "simple:Shortest",
    "as-is": "simple:AsIs",
    "no-facts": "simple:NoFacts",
}

# The Interop Lab's three arms, which are also a study's default.
RAW, JSON, URUSILLA = LAB_FORMATS = ("raw", "json", "urusilla")
LAB_BASELINES = (RAW, JSON)
LEAN_URUSILLA, AS_IS, NO_FACTS, SHORTEST = "urusilla-lean", "as-is", "no-facts", "shortest"


def names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *_plugins()]))


def data_formats() -> list[str]:
    """The built-in formats that can carry a value."""
    return [name for name in BUILT_IN if name not in (AS_IS, NO_FACTS)]


def find(name: str) -> Format:
    if name in BUILT_IN:
        return _built_in(name)
    if entry := _plugins().get(name):
        return Plugin(entry)
    close = difflib.get_close_matches(str(name).lower(), names(), 1)
    raise InputError(
        f"There is no format named {canonical.clip(str(name), 40)!r}. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + f"Use one of {', '.join(names())}, or install the package that provides it."
    )


@cache
def _built_in(name: str) -> Format:
    found: Format = pkgutil.resolve_name(f"{__package__}.{BUILT_IN[name]}")()
    found.name = name
    return found


def _plugins() -> "dict[str, EntryPoint]":
    from importlib.metadata import entry_points  # slow to load, and built-in formats do without

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


class Plugin(Format):
    """Another package's format, with each of its faults turned into one clear error."""

    def __init__(self, entry: "EntryPoint") -> None:
        self.name = entry.name
        self._target = entry.value
        try:
            loaded = entry.load()
            self._writer = loaded() if isinstance(loaded, type) else loaded
            # The reader is another object, so that only the text can carry the value to it.
            self._reader = loaded() if isinstance(loaded, type) else loaded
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
            f"The format {self.name!r} {problem}. Correct {self._target}, or have its "
            "render() raise CannotCarry for a value that it cannot write."
        )
        raise InputError(redaction.mask_text(message)[0]) from None


def _is_text(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and canonical.is_unicode(value)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {canonical.clip(' '.join(str(error).split()), 200)}"
