"""Reads the tool definitions that a log lacks, from the file that `--tools` names."""

from pathlib import Path
from typing import Any

from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError
from urusilla_core.chat import Body, shapes
from urusilla_core.chat.types import is_function, tool_name

_MAX_BYTES = 16 * files.MIB


def read_tools_file(path: Path) -> tuple[Body, ...]:
    """A JSON list of definitions, as OpenAI, Anthropic or an MCP server gives them."""
    listed = files.read_json(path, _MAX_BYTES)
    if isinstance(listed, dict):
        listed = listed.get("tools", listed.get("functions", [listed]))
    if not (isinstance(listed, list) and listed and canonical.is_json(listed)):
        raise InputError(
            f"{path} holds no tool definitions. Save the `tools` list of one request, as JSON."
        )
    tools = [_definition(each, f"{path}, tool {number}") for number, each in enumerate(listed, 1)]
    names = [tool_name(tool) for tool in tools]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{path} defines {canonical.clip(twice, 64)!r} twice. Remove one.")
    return tuple(tools)


def _definition(fields: Any, place: str) -> Body:
    if isinstance(fields, dict):
        if "inputSchema" in fields:
            known = {name: fields[name] for name in ("name", "description") if name in fields}
            fields = known | {"parameters": fields["inputSchema"]}
        (tool,) = shapes.read_tools([fields])
        if is_function(tool):
            return tool
    raise InputError(
        f"{place} is not a function with a name. Write it like "
        '{"type": "function", "function": {"name": "...", "parameters": {...}}}.'
    )
