"""`transforms`: other packages' own, each a function from a chat-completions body to another."""

from importlib.metadata import EntryPoint, entry_points
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from urusilla_core.base import canonical, redaction
from urusilla_core.base.errors import InputError
from urusilla_core.chat import Request, openai
from urusilla_core.chat.wire import MISSHAPEN
from urusilla_core.runtime.policy.transforms import Notes, is_bound

ENTRY_POINT_GROUP = "urusilla_lab.transforms"
_FAULTS = (Exception, SystemExit)


def find(name: str) -> "Plugin":
    installed = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    if name not in installed:
        raise InputError(
            f"No transform named {canonical.clip(name, 40)!r} is installed (installed: "
            f"{', '.join(installed) or 'none'}). Install the package that provides it."
        )
    return Plugin(installed[name])


class Plugin:
    def __init__(self, entry: EntryPoint) -> None:
        self._entry = entry
        try:
            loaded = entry.load()
            self._function = loaded() if isinstance(loaded, type) else loaded
        except _FAULTS as error:
            self._refuse(f"cannot be loaded ({type(error).__name__}: {error})")

    def __call__(self, request: Request, notes: Notes) -> Request:
        if is_bound(request):
            return request
        given = Request(request.messages, request.tools, request.tool_choice)
        try:
            # A copy, so that it cannot reach the app's own memory.
            body = self._function(
                msgspec.json.decode(msgspec.json.encode(openai.write_request(given)))
            )
        except _FAULTS as error:
            self._refuse(f"raised {type(error).__name__}: {error}")
        try:
            new = openai.OpenAi().read_request(msgspec.json.decode(msgspec.json.encode(body)))
        except MISSHAPEN:
            self._refuse("returned something other than a request with `messages`")
        if not new.messages or _unpaired(new) - _unpaired(request):
            self._refuse("returned no message, or parted a tool call from its result")
        if not new.chosen_tools <= set(new.tool_names):
            self._refuse("left `tool_choice` naming a tool that is not offered")
        return replace(request, messages=new.messages, tools=new.tools, tool_choice=new.tool_choice)

    def _refuse(self, problem: str) -> NoReturn:
        cause = canonical.clip(" ".join(problem.split()), 300)
        message = f"The transform {self._entry.name!r} {cause}. Correct {self._entry.value}."
        raise InputError(redaction.mask_text(message)[0]) from None


def _unpaired(request: Request) -> set[str | None]:
    calls = {call.id for message in request.messages for call in message.tool_calls}
    return {each.tool_call_id for each in request.messages if each.role == "tool"} ^ calls
