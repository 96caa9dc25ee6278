"""`drop_tools`: these tools are not offered. Their earlier calls and results stay."""

from dataclasses import dataclass

from msgspec.structs import replace

from urusilla_core.chat import Request
from urusilla_core.chat.types import tool_name
from urusilla_core.chat.wire import others
from urusilla_core.policy.transform import Notes


@dataclass(frozen=True)
class DropTools:
    names: tuple[str, ...]

    def __call__(self, request: Request, notes: Notes) -> Request:
        """A request that insists on one of them keeps it, since the app counts on that call."""
        dropped = set(self.names) - request.chosen_tools
        kept = tuple(tool for tool in request.tools if tool_name(tool) not in dropped)
        if kept or not request.tools:
            return replace(request, tools=kept)
        settings = others(request.settings, ("parallel_tool_calls",))
        return replace(request, tools=(), tool_choice=None, settings=settings)
