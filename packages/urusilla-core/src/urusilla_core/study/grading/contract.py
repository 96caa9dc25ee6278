"""Answer contracts: JSON Schemas that say what shape to reply in, and nothing about the answer."""

import contextlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError
from referencing import Registry
from referencing.exceptions import Unresolvable

from urusilla_core.base import canonical
from urusilla_core.study.grading.criteria import Violation
from urusilla_core.study.tasks.task import closed_object

Schema = dict[str, Any]
# From a 400-digit number, or a $ref that loops or names no schema.
_UNCHECKABLE = (ArithmeticError, AttributeError, RecursionError, TypeError, Unresolvable)


@lru_cache(maxsize=256)
def _validator(schema: str) -> Draft202012Validator:
    # An empty registry, because the default one would fetch a remote $ref.
    return Draft202012Validator(canonical.parse(schema), registry=Registry())


@lru_cache(maxsize=4096)
def _is_valid(schema: str, answer: bytes) -> bool:
    """Every arm tends to give the same answer, and validating is the slowest part of scoring."""
    return bool(_validator(schema).is_valid(msgspec.json.decode(answer)))


def violation(schema: str, answer: Any) -> Violation | None:
    """The first broken rule. It may be sent in a repair, so no library's message is used."""
    with contextlib.suppress(ValueError, msgspec.DecodeError, *_UNCHECKABLE):
        if _is_valid(schema, msgspec.json.encode(answer)):
            return None
    try:
        errors = list(_validator(schema).iter_errors(answer))
    except _UNCHECKABLE:
        return Violation("uncheckable")
    if not errors:
        return None
    error = min(errors, key=lambda each: (len(each.path), str(each.path), str(each.validator)))
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.path)
    rule = f'"{error.validator}":{canonical.minified(error.validator_value)}'
    return Violation("schema", canonical.clip(path, 60), canonical.clip(rule, 100))


def is_strict(schema: Any) -> bool:
    """Whether providers' strict mode takes it: all is typed, and each object closed."""
    if not isinstance(schema, dict) or schema.keys() & {"oneOf", "allOf", "not", "uniqueItems"}:
        return False
    kind, properties = schema.get("type", ()), schema.get("properties", {})
    if not (kind or schema.keys() & {"anyOf", "$ref", "enum"}):
        return False
    if "object" in kind and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(properties)
    ):
        return False
    inner = [*properties.values(), *([schema.get("items")] if "array" in kind else [])]
    inner += [*schema.get("anyOf", ()), *schema.get("$defs", {}).values()]
    inner += schema.get("definitions", {}).values()
    return all(map(is_strict, inner))


@lru_cache(maxsize=256)
def _check_schema(schema: str) -> None:
    try:
        Draft202012Validator.check_schema(canonical.parse(schema))
    except SchemaError as error:
        cause = canonical.clip(error.message, 120)
        raise ValueError(
            f"`answer_schema` is not a JSON Schema at {error.json_path}: {cause}"
        ) from None
    for value, _ in canonical.walk(canonical.parse(schema)):
        for keyword in ("$ref", "$dynamicRef"):
            if isinstance(value, dict) and isinstance(target := value.get(keyword), str):
                try:
                    _validator(schema).evolve(schema={"$ref": target}).is_valid(None)
                except (AttributeError, RecursionError, TypeError, Unresolvable):
                    raise ValueError(
                        f"`answer_schema` refers to {target!r}, which it does not define"
                    ) from None


def fits(schema: Schema, answer: dict[str, Any]) -> bool:
    try:
        _check_schema(text := canonical.minified(schema))
    except ValueError:
        return False
    return violation(text, answer) is None


def authored(schema: Schema, expected: dict[str, Any]) -> str:
    """An author's own contract, once it is known to fit the answer."""
    text = canonical.minified(schema)
    _check_schema(text)
    problem = violation(text, expected)
    if problem and set(expected) == {"answer"} and not violation(text, expected["answer"]):
        # A scalar answer's schema stands for the field, as the scalar itself does.
        return authored(closed_object({"answer": schema}), expected)
    if problem:
        raise ValueError(f"`expected` does not fit `answer_schema`: {problem.worded()}")
    return text


def giveaways(schema: Any, value: Any, root: Schema) -> Iterator[tuple[str, bool]]:
    """Each way that a schema points at the answer, and whether it fixes that value outright."""
    if not isinstance(schema, dict):
        return
    if "const" in schema or len(schema.get("enum", "..")) == 1:
        yield "a single allowed value", True
    if schema.get("type") in ("null", ["null"]):
        yield "a null type", True
    if schema.get("minItems", 0) == schema.get("maxItems"):
        yield "a fixed array length", not value
    if "minimum" in schema and schema["minimum"] == schema.get("maximum"):
        yield "equal bounds", True
    if value in [schema.get("default", ...), *schema.get("examples", ())]:
        yield "a default or an example", False
    if isinstance(value, str) and schema.get("pattern") in (value, f"^{value}$"):
        yield "a pattern", True
    related = list(schema.get("allOf", ()))
    related += [schema[key][0] for key in ("anyOf", "oneOf") if len(schema.get(key, ())) == 1]
    for section in ("$defs", "definitions"):
        if definition := schema.get("$ref", "").partition(f"#/{section}/")[2]:
            related.append(root.get(section, {}).get(definition))
    inner = [(each, value) for each in related]
    if isinstance(value, dict):
        inner += [(schema.get("properties", {}).get(key), item) for key, item in value.items()]
    elif isinstance(value, list):
        inner += [(schema.get("items"), item) for item in value]
        inner += zip(schema.get("prefixItems", ()), value, strict=False)
    for each, item in inner:
        yield from giveaways(each, item, root)


_MAX_DEPTH = 8


def example(schema: Schema) -> str:
    """Made from the schema alone, so it tells no more of the answer than the schema does.

    Small models echo a schema, and follow this.
    """
    return _example(schema, "value", schema, 0)


def _example(schema: Any, name: str, root: Schema, depth: int) -> str:
    def inner(part: Any, label: str = name) -> str:
        return _example(part, label, root, depth + 1)

    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return f"<{name}>"
    if isinstance(reference := schema.get("$ref"), str):
        section, _, key = reference.removeprefix("#/").partition("/")
        return inner(root.get(section, {}).get(key))
    if "enum" in schema:
        return " or ".join(map(canonical.minified, schema["enum"]))
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return " or ".join(dict.fromkeys(map(inner, options)))
    kind = schema.get("type", "object" if "properties" in schema else None)
    if isinstance(kind, list):
        return " or ".join(inner(schema | {"type": each}) for each in kind)
    if kind == "array":
        return f"[{inner(schema.get('items'), 'item')}, ...]"
    if kind != "object":
        placeholders = {
            "string": canonical.minified(f"<{name}>"),
            "boolean": "<true or false>",
            "number": "<number>",
            "integer": "<number>",
            "null": "null",
        }
        return placeholders.get(kind or "", f"<{name}>")
    if not (properties := schema.get("properties")):
        return f'{{"<name>": {inner(schema.get("additionalProperties"), "value")}}}'
    required = schema.get("required", ())
    fields = [f"{canonical.minified(key)}: {inner(part, key)}" for key, part in properties.items()]
    optional = [canonical.minified(key) for key in properties if key not in required]
    note = f" (give {', '.join(optional)} only where it applies)" if optional else ""
    return "{" + ", ".join(fields) + "}" + note
