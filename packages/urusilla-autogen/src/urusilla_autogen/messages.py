"""Between AutoGen's messages and the core's."""

import re
from collections.abc import Iterator, Sequence

from autogen_core import FunctionCall
from autogen_core.models import (
    AssistantMessage,
    FunctionExecutionResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    SystemMessage,
    UserMessage,
)

from urusilla_core.chat import Body, Message, ToolCall
from urusilla_core.chat.wire import edits

_VALID_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ROLES = {SystemMessage: "system", UserMessage: "user", AssistantMessage: "assistant"}


def read_messages(messages: Sequence[LLMMessage]) -> tuple[Message, ...]:
    return tuple(each for message in messages for each in _read(message))


def _read(message: LLMMessage) -> list[Message]:
    if isinstance(message, FunctionExecutionResultMessage):
        return [
            Message("tool", each.content, tool_call_id=each.call_id) for each in message.content
        ]
    if isinstance(message.content, str):
        role = next(name for kind, name in _ROLES.items() if isinstance(message, kind))
        return [
            Message(
                role, message.content, message.source if isinstance(message, UserMessage) else None
            )
        ]
    if isinstance(message, AssistantMessage):
        calls = tuple(ToolCall(each.id, each.name, each.arguments) for each in message.content)
        return [Message("assistant", message.thought, tool_calls=calls)]
    parts: list[Body] = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
        for part in message.content
    ]
    return [Message("user", parts, message.source)]


def write_messages(
    originals: Sequence[LLMMessage], read: Sequence[Message], sent: Sequence[Message]
) -> list[LLMMessage]:
    """What says `sent`. Where only texts differ from `read`, these are copies of the originals."""
    found = edits(read, sent)
    if found and all(old.name == new.name for old, new in found.pairs):
        texts = (new for _, new in found.pairs)
        return [
            *map(as_autogen_message, found.before),
            *(_with_text(message, texts) for message in originals),
            *map(as_autogen_message, found.after),
        ]
    if any(each.has_media for each in sent):
        raise ValueError("an image would be lost")
    return [as_autogen_message(each) for each in sent]


def _with_text(message: LLMMessage, rewritten: Iterator[Message]) -> LLMMessage:
    content: object
    if isinstance(message, FunctionExecutionResultMessage):
        content = [e.model_copy(update={"content": next(rewritten).text}) for e in message.content]
    elif isinstance(new := next(rewritten).content, list) and isinstance(message, UserMessage):
        content = [part.get("text", old) for part, old in zip(new, message.content, strict=True)]
    else:
        content = new if isinstance(message.content, str) else message.content
    return message.model_copy(update={"content": content})


def as_autogen_message(message: Message) -> LLMMessage:
    text, name = message.text, message.name or "user"
    if message.role == "system":
        return SystemMessage(content=text)
    if message.role == "user":
        return UserMessage(content=text, source=name if _VALID_NAME.fullmatch(name) else "user")
    if message.role == "tool":
        result = FunctionExecutionResult(content=text, name="", call_id=message.tool_call_id or "")
        return FunctionExecutionResultMessage(content=[result])
    if message.tool_calls:
        calls = [FunctionCall(c.id, c.arguments, c.name) for c in message.tool_calls]
        return AssistantMessage(content=calls, thought=text or None, source="assistant")
    return AssistantMessage(content=text, source="assistant")
