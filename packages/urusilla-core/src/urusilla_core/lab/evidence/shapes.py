"""Checks a document against a JSON Schema, and lists every problem with its path."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from urusilla_core.base import canonical, redaction

# JSON Schema takes 1.0 for an integer; the Lab does not.
_Strict = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, v: type(v) is int),
)
_FORMATS = FormatChecker(["uuid"])


@_FORMATS.checks("date-time", raises=ValueError)
def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or datetime.fromisoformat(value.upper()).tzinfo is not None


@cache
def packaged(name: str) -> dict[str, Any]:
    text = (files(__package__) / "schemas" / f"{name}.json").read_text("utf-8")
    schema: dict[str, Any] = canonical.parse(text)
    return schema


def problems(schema: dict[str, Any], document: Any) -> Iterator[str]:
    # An empty registry, so that no reference is ever fetched.
    validator = _Strict(schema, registry=Registry(), format_checker=_FORMATS)
    for error in validator.iter_errors(document):
        error = best_match([error]) if error.context else error
        yield redaction.mask_text(f"{error.json_path}: {_describe(error)}")[0]


def _describe(error: ValidationError) -> str:
    """jsonschema quotes the whole value, which may be long, or a secret."""
    if error.validator in ("required", "additionalProperties"):
        return canonical.clip(error.message, 200)
    rule = canonical.clip(canonical.minified(error.validator_value), 200)
    return f"breaks the rule {error.validator} = {rule}"
