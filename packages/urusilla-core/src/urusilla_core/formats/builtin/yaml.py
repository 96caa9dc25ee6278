"""YAML in block style, without anchors."""

from typing import Any

import yaml

from urusilla_core import canonical
from urusilla_core.formats.base import Format
from urusilla_core.formats.tabular import LOOKS_TYPED

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


# Not the C dumper: it is not on every machine, and it spells some text differently.
class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # PyYAML leaves "008" and "1e3" bare, which later versions of YAML read as numbers.
    quoted = LOOKS_TYPED.fullmatch(text) or not text.isprintable()
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if quoted else None)


_Dumper.add_representer(str, _text)


class Yaml(Format):
    def render(self, value: Any) -> str:
        text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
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
