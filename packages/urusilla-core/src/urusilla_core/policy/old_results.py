"""`keep_results`: older tool results become a short note. Each call keeps a result."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from urusilla_core.chat import Request
from urusilla_core.chat.types import end_of_history, tools_answered
from urusilla_core.policy.transform import Notes

NOTE = "[Old tool result left out]"
_LONGEST_KEPT = 6  # characters: a word or a number, such as "OK", costs less than the note


@dataclass(frozen=True)
class MaskOldResults:
    kept: int
    batch: int  # masked together, so that the prefix changes less often
    spared_tools: Collection[str]

    def __call__(self, request: Request, notes: Notes) -> Request:
        messages = list(request.messages)
        results = [index for index, message in enumerate(messages) if message.role == "tool"]
        if self.spared_tools:
            tools = tools_answered(messages)
            results = [index for index in results if tools[index] not in self.spared_tools]
        # A result that the model has not yet seen is never old.
        seen_up_to = end_of_history(message.role for message in messages)
        old = min(len(results) - self.kept, sum(index < seen_up_to for index in results))
        if old < self.batch:
            return request
        for index in results[: old - old % self.batch]:
            if len(messages[index].text) > _LONGEST_KEPT:
                messages[index] = replace(messages[index], content=NOTE)
        return replace(request, messages=tuple(messages))
