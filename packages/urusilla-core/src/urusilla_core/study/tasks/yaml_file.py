"""YAML as JSON data. `007`, `no` and dates stay text, which PyYAML's own loaders would change."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError

_MAX_ALIASED_SIZE = 50_000_000
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"


def load(text: str, path: Path) -> tuple[list[Any], dict[int, int]]:
    """The file's documents, and the line of each mapping by its `id()`."""
    builder = _Builder(yaml.parse(text, _PARSER))
    try:
        return builder.documents(), builder.lines
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else builder.line
        raise InputError(f"{path}, line {line}: broken YAML ({error.problem}).") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}, line {builder.line}: {error}.") from None


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = self._aliased_size = 0
        self.lines: dict[int, int] = {}
        self.line = 1

    def documents(self) -> list[Any]:
        return [
            self._value(next(self._events), 0)
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        ]

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _value(self, event: Any, depth: int) -> Any:
        self.line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor))
        if depth > canonical.MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        tag = (event.tag or "").removeprefix(_STANDARD_TAG)
        if tag not in ("", "!", "str", "int", "float", "bool", "null", "seq", "map"):
            raise ValueError(f"the tag {tag} is not plain data; remove it")
        size_before = self._size
        self._size += 10
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = event.value
            if tag not in ("str", "!") and (tag or not event.style):
                value = (
                    None if value in ("", "~", "null", "Null", "NULL") else canonical.scalar(value)
                )
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _alias(self, name: str) -> Any:
        if name not in self._anchors:
            raise ValueError(f"the alias *{name} has no anchor above it")
        value, size = self._anchors[name]
        self._size += size
        self._aliased_size += size
        if self._aliased_size > _MAX_ALIASED_SIZE:
            raise ValueError("its aliases expand to more than 50 MB")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        self.lines[id(fields)] = self.line
        for key in self._until(yaml.MappingEndEvent):
            self.line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarEvent):
                raise ValueError("a key is not plain text")
            if key.value in fields:
                raise ValueError(f"the key {key.value!r} appears twice in one mapping")
            fields[key.value] = self._value(next(self._events), depth + 1)
        merged = fields.pop("<<", [])
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, dict):
                raise ValueError("`<<` merges only mappings")
            for name, value in source.items():
                fields.setdefault(name, value)
        return fields
