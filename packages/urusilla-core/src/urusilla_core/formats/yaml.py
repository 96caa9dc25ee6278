"""YAML in block style, without anchors."""

import re
from typing import Any

import yaml

from urusilla_core.base import canonical
from urusilla_core.formats.base import Format
from urusilla_core.formats.tabular import LOOKS_TYPED

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SPELLED_TWO_WAYS = re.compile(r'[^ -~]|\\|"":|[^"]{100}":')


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # PyYAML leaves "008" and "1e3" bare, which later versions of YAML read as numbers.
    quoted = LOOKS_TYPED.fullmatch(text) or not text.isprintable()
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if quoted else None)


def _dumper(base: Any) -> Any:
    made: Any = type("Dumper", (base,), {"ignore_aliases": lambda *_: True})
    made.add_representer(str, _text)
    return made


_PORTABLE = _dumper(yaml.SafeDumper)
_QUICK = _dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper))


class Yaml(Format):
    def render(self, value: Any) -> str:
        # The C dumper is not on every machine, so it is kept to text that both spell alike.
        dumper = _PORTABLE if _SPELLED_TWO_WAYS.search(canonical.minified(value)) else _QUICK
        text: str = yaml.dump(
            value, Dumper=dumper, sort_keys=False, allow_unicode=True, width=2**30
        )
        return text.removesuffix("\n").removesuffix("\n...")

    def read(self, text: str) -> Any:
        try:
            _check_events(text)
            return yaml.load(text, _LOADER)
        except yaml.YAMLError:
            raise ValueError("it does not parse as YAML") from None


def _check_events(text: str) -> None:
    """A model may have written it, and aliases or deep nesting can exhaust the loader."""
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > canonical.MAX_DEPTH:
            raise ValueError("it holds an alias, or is nested too deeply")
