"""Reads a TOML file into a struct, and words each error in the file's own terms."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
from msgspec import inspect

from urusilla_core.base import canonical, files, redaction
from urusilla_core.base.errors import InputError

T = TypeVar("T")
_MAX_DEPTH = 16
_TYPE_WORDS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "decimal": "an amount",
    "bool": "true or false",
    "object": "a table",
    "array": "a list",
}


class GivenSettings:
    """Settings as plain data, from a file or from a function's arguments."""

    def __init__(self, data: dict[str, Any], source: object, text: str = "") -> None:
        self.data = data
        self._source = source
        self._text = text

    def convert(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.data, kind)
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$.")
            table, is_in_an_entry, _ = place.partition("[...]")
            name = self._entry_at_fault(table, kind, str(error)) if is_in_an_entry else ""
            self._explain(cause, place.rstrip("`"), name, inspect.type_info(kind))

    def _entry_at_fault(self, table: str, kind: type, problem: str) -> str:
        """msgspec does not say which of a table's named entries it means."""
        for name, entry in self.data.get(table, {}).items():
            try:
                msgspec.convert(self.data | {table: {name: entry}}, kind)
            except msgspec.ValidationError as error:
                if str(error) == problem:
                    return str(name)
        return "NAME"

    def refuse(self, setting: str, problem: str) -> NoReturn:
        line = self._line_of(setting)
        where = f"{self._source}, line {line}" if line else self._source
        raise InputError(redaction.mask_text(f"{where}: {problem}")[0]) from None

    def _explain(self, cause: str, place: str, entry: str, root: inspect.Type) -> NoReturn:
        kind, place = _type_at(root, place), place.replace("[...]", f".{entry}")
        prefix = f"{place}." if place else ""
        if match := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
            name = prefix + match[1]
            self.refuse(name, f"unknown setting `{name}`. {_suggest(match[1], kind, root)}")
        if match := re.fullmatch(r"Object missing required field `(.*)`", cause):
            self.refuse(place, f"the setting `{prefix}{match[1]}` is missing. Add it.")
        if isinstance(kind, inspect.LiteralType):
            choices = ", ".join(f'"{value}"' for value in kind.values)
            self.refuse(place, f"`{place}` must be one of {choices}.")
        if "regex" in cause and place.endswith("id"):
            cause = "use up to 48 lower-case letters, digits, dots, dashes and underscores"
        if cause.endswith("got `float`"):
            cause = cause.removesuffix("`float`") + "a number with a point or an exponent"
        cause = re.sub(
            r"`([a-z]+)(?: \| [a-z |]+)?`", lambda word: _TYPE_WORDS.get(word[1], word[0]), cause
        )
        self.refuse(place, f"{f'`{place}`: ' if place else ''}{cause[0].lower()}{cause[1:]}.")

    def _line_of(self, setting: str) -> int | None:
        wanted, table = re.sub(r"\[\d+\]", "", setting), ""
        for number, line in enumerate(self._text.split("\n"), 1):
            if header := re.match(r"\s*\[+([\w.-]+)\]", line):
                table = header[1] + "."
                if header[1] == wanted:
                    return number
            elif (key := re.match(r"\s*([\w.-]+)\s*=", line)) and table + key[1] == wanted:
                return number
        return None


class TomlFile(GivenSettings):
    def __init__(self, path: Path) -> None:
        text = files.read_text(path, files.MIB)
        try:
            data = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            cause = str(error) if isinstance(error, ValueError) else "it is nested too deeply"
            raise InputError(f"{path}: broken TOML: {cause}. Correct it there.") from None
        for value, depth in canonical.walk(data):
            if depth > _MAX_DEPTH:
                raise InputError(f"{path}: tables are nested more than {_MAX_DEPTH} deep.")
            if value != value or value in (float("inf"), -float("inf")):
                raise InputError(f"{path}: nan and inf are not usable. Give a finite number.")
        super().__init__(data, path, text)
        self.path = path


def table_lines(table: dict[str, Any], name: str = "") -> list[str]:
    """A table as TOML, with the tables inside it after its own values."""
    lines = [f"[{name}]"] if name else []
    tables = {key: value for key, value in table.items() if isinstance(value, dict)}
    lines += [f"{k} = {canonical.toml(v)}" for k, v in table.items() if k not in tables]
    for key, inner in tables.items():
        spelled = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else canonical.toml(key)
        lines += table_lines(inner, f"{name}.{spelled}" if name else spelled)
    return lines


def _unwrap(kind: inspect.Type) -> inspect.Type:
    if isinstance(kind, inspect.UnionType):
        return _unwrap(kind.types[0])
    if isinstance(kind, inspect.DictType):
        return _unwrap(kind.value_type)
    return _unwrap(kind.item_type) if isinstance(kind, inspect.VarTupleType) else kind


def _fields(kind: Any) -> dict[str, inspect.Type]:
    return {field.name: _unwrap(field.type) for field in getattr(kind, "fields", ())}


def _type_at(root: inspect.Type, place: str) -> inspect.Type | None:
    kind: inspect.Type | None = root
    for name in re.findall(r"[a-z_]+", place):
        kind = _fields(kind).get(name)
    return kind


def _suggest(name: str, table: inspect.Type | None, root: inspect.Type) -> str:
    known = list(_fields(table))
    tables = {"above the first table": root} | {f"under [{t}]": k for t, k in _fields(root).items()}
    homes = [where for where, kind in tables.items() if name in _fields(kind)]
    if name == "max_tokens" and "max_output_tokens" in known:
        return "Did you mean `max_output_tokens`? A ceiling for the whole run goes under [limits]."
    if close := difflib.get_close_matches(name.lower(), known, 1, 0.85 if homes else 0.6):
        return f"Did you mean `{close[0]}`?" + (f" `{name}` belongs {homes[0]}." if homes else "")
    return f"It belongs {homes[0]}." if homes else f"Known here: {', '.join(known)}."
