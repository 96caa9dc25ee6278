"""A schema as a short example with placeholders. Small models echo a schema, and follow this."""

from typing import Any

from urusilla_core.base import canonical
from urusilla_core.study.grading.contract import Schema

_MAX_DEPTH = 8


def example(schema: Schema) -> str:
    """Made from the schema alone, so it tells no more of the answer than the schema does."""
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
