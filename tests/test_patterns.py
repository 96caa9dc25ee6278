"""Python before 3.11.5, such as Debian 12's, matches some regular expressions wrongly."""

import importlib
import pkgutil
import re
from re import _parser

import urusilla_core

ONE_CHARACTER = (_parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY)


def within(value, kind):
    if isinstance(value, kind):
        yield value
    if isinstance(value, dict | list | tuple | _parser.SubPattern):
        for each in value.values() if isinstance(value, dict) else value:
            yield from within(each, kind)


def is_safe(pattern):
    """There `(?:ab)*+` keeps the `a` of a last try that failed, and `(?>ab)*+` does not."""
    parts = within(_parser.parse(pattern.pattern, pattern.flags), tuple)
    repeated = [part[1][2] for part in parts if part and part[0] is _parser.POSSESSIVE_REPEAT]
    return all(
        len(each) == 1 and each[0][0] in (*ONE_CHARACTER, _parser.ATOMIC_GROUP) for each in repeated
    )


def test_a_group_that_is_repeated_possessively_is_atomic():
    assert not is_safe(re.compile("x|((?:ab)*+)"))
    modules = pkgutil.walk_packages(urusilla_core.__path__, "urusilla_core.")
    names = [each.name for each in modules if not each.name.endswith(("__main__", "demo.server"))]
    values = [value for name in names for value in vars(importlib.import_module(name)).items()]
    patterns = set(within([v for k, v in values if not k.startswith("__")], re.Pattern))
    assert len(patterns) > 100
    assert [each.pattern for each in patterns if not is_safe(each)] == []
