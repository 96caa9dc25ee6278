"""Reads structure back out of a span's flat attributes."""

from typing import Any

from urusilla_core.chat import Body, shapes
from urusilla_core.traffic.readers.base import Record


def under(attributes: Record, prefix: str) -> Any:
    """What `prefix.0.role`, `prefix.0.content` and so on spell, as lists and objects."""
    tree: Body = {}
    for name, value in attributes.items():
        if (value is not None and (name == prefix or name.startswith(f"{prefix}."))) or (
            isinstance(value, dict) and prefix.startswith(f"{name}.")
        ):
            _put(tree, name.split("."), value)
    found: Any = tree
    for key in prefix.split("."):
        found = found.get(key) if isinstance(found, dict) else None
    return _with_lists(found)


def _put(tree: Body, path: list[str], value: Any) -> None:
    for key in path[:-1]:
        tree = tree.setdefault(key, {})
    if isinstance(value, dict):
        for key, item in value.items():
            _put(tree, [path[-1], *key.split(".")], item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _put(tree, [path[-1], str(index)], item)
    else:
        tree[path[-1]] = value


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value and all(map(str.isdigit, value)):
        return [_with_lists(value[key]) for key in sorted(value, key=int)]
    return {key: _with_lists(item) for key, item in value.items()}


def as_request(logged: Any) -> Body | None:
    """A span's input, which may be a whole body or only its messages."""
    logged = shapes.loaded(logged)
    if isinstance(logged, dict):
        return logged if logged.get("messages") or logged.get("input") else None
    if shapes.is_chat(logged):
        return {"messages": logged}
    return {"input": logged} if logged else None


def as_response(logged: Any, **counts: Any) -> Body:
    """A span's output. `counts` has OpenAI's names, and serves where the output has no usage."""
    logged = shapes.loaded(logged)
    if isinstance(logged, list):
        logged = (
            {"message": logged[-1]}
            if shapes.is_chat(logged) and "type" not in logged[-1]
            else {"output": logged}
        )
    elif not isinstance(logged, dict):
        logged = {"content": logged}
    return {**logged, "usage": logged.get("usage") or counts}
