"""Finds a format by name: ours, or one that another package provides."""

import difflib
import pkgutil
from functools import cache
from typing import TYPE_CHECKING

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.formats.base import Format

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "urusilla_lab.formats"
# Each is a module and class in formats/builtin, imported when it is first asked for.
BUILT_IN = {
    "csv": "csv:Csv",
    "toon": "toon:Toon",
    "markdown": "markdown:Markdown",
    "raw": "raw:Raw",
    "json": "json:Json",
    "urusilla": "urusilla:Urusilla",
    "urusilla-lean": "urusilla_lean:LeanUrusilla",
    "yaml": "yaml:Yaml",
    "python": "python:Python",
    "json-pretty": "json_pretty:PrettyJson",
    "shortest": "shortest:Shortest",
    "as-is": "as_is:AsIs",
    "no-facts": "no_facts:NoFacts",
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
        from urusilla_core.formats.plugin import Plugin

        return Plugin(entry)
    close = difflib.get_close_matches(str(name).lower(), names(), 1)
    raise InputError(
        f"There is no format named {canonical.clip(str(name), 40)!r}. "
        + (f"Did you mean {close[0]!r}? " if close else "")
        + f"Use one of {', '.join(names())}, or install the package that provides it."
    )


@cache
def _built_in(name: str) -> Format:
    found: Format = pkgutil.resolve_name(f"{__package__}.builtin.{BUILT_IN[name]}")()
    found.name = name
    return found


def _plugins() -> "dict[str, EntryPoint]":
    from importlib.metadata import entry_points  # slow to load, and built-in formats do without

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
