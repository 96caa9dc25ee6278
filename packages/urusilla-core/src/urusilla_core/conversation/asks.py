"""The unit that scripts yield: one message to an agent, with the history that it follows."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal, TypeVar

from urusilla_core import canonical
from urusilla_core.journal.entries import Settled
from urusilla_core.study import bounds
from urusilla_core.study.plan import Plan
from urusilla_core.study.prompts import Part, Prompt, joined
from urusilla_core.study.settings import Model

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

    def digest(self, system: str) -> str:
        return messages_digest(self.messages(system))

    def reservation(self, plan: Plan, model: Model) -> bounds.Spend:
        size = sum(map(bounds.message_bound, (*self.history, self.prompt)))
        return bounds.reservation(plan, model, size, bounds.utf8_size(self.schema or ""))

    def history_after(self, reply: Settled) -> tuple[Prompt, ...]:
        """Providers refuse an empty message, so an unanswered prompt stays out of the history."""
        text = (reply.text or "").strip()
        return (*self.history, self.prompt, (Part("reply", text),)) if text else self.history


Script = Generator[Ask, Settled, T]


def messages_digest(messages: list[tuple[str, str]]) -> str:
    return canonical.digest([{"role": role, "content": text} for role, text in messages])


def call_failure(reply: Settled) -> str:
    """In our words alone: a provider's own message may name an account."""
    status = f" (HTTP {reply.status})" if reply.status and reply.status != 200 else ""
    return f"the call failed: {reply.outcome}{status}"
