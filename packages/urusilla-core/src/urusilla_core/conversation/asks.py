"""The unit that scripts yield: one message to an agent, with the history that it follows."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal, TypeVar

from urusilla_core.journal.entries import Settled
from urusilla_core.study.prompts import Part, Prompt, joined

T = TypeVar("T")
Purpose = Literal["task", "repair", "fallback", "offer", "gate", "choice", "retransmission"]


@dataclass(frozen=True, slots=True)
class Ask:
    history: tuple[Prompt, ...]  # ours and the agent's, in turn
    prompt: Prompt
    purpose: Purpose
    form: str
    schema: str | None
    is_last_turn: bool = False

    @property
    def text(self) -> str:
        return joined(self.prompt)

    def messages(self, system: str) -> list[tuple[str, str]]:
        """Exactly what the provider must receive, as role and text."""
        turns = enumerate((*self.history, self.prompt))
        return [("system", system), *((("user", "assistant")[i % 2], joined(p)) for i, p in turns)]

    def history_after(self, reply: Settled) -> tuple[Prompt, ...]:
        """Providers refuse an empty message, so an unanswered prompt stays out of the history."""
        text = (reply.text or "").strip()
        return (*self.history, self.prompt, (Part("reply", text),)) if text else self.history


Script = Generator[Ask, Settled, T]


def call_failure(reply: Settled) -> str:
    status = f" (HTTP {reply.status})" if reply.status and reply.status != 200 else ""
    return f"the call failed: {reply.outcome}{status}" + (f": {reply.error}" if reply.error else "")


def tool_attempt(reply: Settled) -> str:
    return f"it tried to call a tool: {', '.join(reply.tool_calls)}"
