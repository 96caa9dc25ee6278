"""One logged model call, in the same shape whichever program logged it."""

from dataclasses import dataclass, field
from typing import Any

from urusilla_core import canonical
from urusilla_core.tasks.chats import Chat, chat_messages

UNNAMED = "(unnamed)"


@dataclass(slots=True)
class LoggedCall:
    messages: Chat
    agent: str = UNNAMED
    framework: str | None = None
    model: str | None = None
    tools: Any = None
    response_format: Any = None
    reply: dict[str, Any] | None = None  # a chat message; None where the log has none
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    # By index, the format and the original text of each message that was rewritten.
    rewritten: dict[int, tuple[str, str]] = field(default_factory=dict)

    def roles_and_texts(self) -> list[tuple[str, str]]:
        return [(message["role"], message["content"]) for message in self.messages]


def logged_call(
    messages: Any, response: Any = None, *, agent: Any = None, model: Any = None, **more: Any
) -> LoggedCall:
    """`response` is a reply of OpenAI, Anthropic or Ollama, or one with its content at the top."""
    response = response if isinstance(response, dict) else {}
    choices, usage = response.get("choices"), response.get("usage")
    said = choices[0].get("message") if choices else response.get("message", response)
    has_reply = isinstance(said, dict) and (
        said.get("content") is not None or said.get("tool_calls")
    )
    counts = usage if isinstance(usage, dict) else response
    prompt = _count(counts, "prompt_tokens", "input_tokens", "prompt_eval_count")
    if prompt and "input_tokens" in counts:
        prompt += _count(counts, "cache_read_input_tokens") or 0
        prompt += _count(counts, "cache_creation_input_tokens") or 0
    return LoggedCall(
        chat_messages(messages),
        _name(agent) or UNNAMED,
        model=_name(model or response.get("model")),
        reply=chat_messages([said | {"role": "assistant"}])[-1] if has_reply else None,
        prompt_tokens=prompt,
        completion_tokens=_count(counts, "completion_tokens", "output_tokens", "eval_count"),
        **more,
    )


def _count(usage: dict[str, Any], *names: str) -> int | None:
    """A stream without usage is logged as zero, which no real call costs."""
    counts = (usage.get(name) for name in names)
    return next((each for each in counts if type(each) is int and 0 < each < 2**40), None)


def _name(value: Any) -> str | None:
    return canonical.clip(canonical.as_unicode(value), 128) if isinstance(value, str) else None
