"""The unit that scripts yield: one message to an agent, with all that it follows."""

from collections.abc import Generator
from functools import lru_cache
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.chat import Request, openai
from urusilla_core.running.journal.entries import Settled
from urusilla_core.study import bounds
from urusilla_core.study.grading import contract
from urusilla_core.study.plan import Part, Plan, PlannedMessage
from urusilla_core.study.settings.tables import Model

T = TypeVar("T")
Purpose = Literal[
    "task", "write", "judge", "repair", "fallback", "offer", "gate", "choice", "retransmission"
]


class Ask(Struct, frozen=True):
    context: tuple[PlannedMessage, ...]  # the system message and the history
    prompt: PlannedMessage
    purpose: Purpose
    rendering: str
    schema: str | None
    calls_after: int = 0  # that its job would still make, without a fault or a repair
    spare_bytes: int = 0  # of senders' texts, beyond the tokens that they were allowed
    offer: Request | None = None  # what goes with the messages, such as tools
    callee: int | None = None  # where it does not go to its job's own model

    @property
    def has_history(self) -> bool:
        return any(message.role != "system" for message in self.context)

    @property
    def is_taught(self) -> bool:
        return bool(self.prompt.parts) and self.prompt.parts[0].kind == "teaching"

    @property
    def text_after_teaching(self) -> str:
        return self.prompt._replace(parts=self.prompt.parts[self.is_taught :]).text

    def request(self, plan: Plan) -> Request:
        """Exactly what the provider must receive, but for the model and its settings."""
        messages = tuple([each.message() for each in (*self.context, self.prompt)])
        if self.offer:
            return replace(self.offer, messages=messages)
        return Request(messages, response_format=self.response_format(plan))

    def digest(self) -> str:
        """The call's identity, by which a journal names it and a later revision finds it."""
        messages = [each.on_the_wire() for each in (*self.context, self.prompt)]
        if self.offer:
            return canonical.digest(openai.write_request(self.offer) | {"messages": messages})
        return canonical.digest(messages)

    def response_format(self, plan: Plan) -> dict[str, Any] | None:
        if not (plan.constrained_output and self.schema):
            return None
        if plan.json_mode:
            return {"type": "json_object"}
        return _response_format(self.schema)

    def receiver(self, own: int) -> int:
        """As the journal names it."""
        return own if self.callee is None else self.callee

    def as_sent_to(self, plan: Plan, model: Model) -> Model:
        if self.callee is not None:
            return plan.callees[self.callee]
        return plan.as_sender(model) if self.purpose == "write" else model

    def reservation(self, plan: Plan, model: Model) -> bounds.Spend:
        model = self.as_sent_to(plan, model)
        size = sum(map(bounds.message_bound, (*self.context, self.prompt))) - self.spare_bytes
        size += bounds.offer_bound(self.offer)
        return bounds.reservation(plan, model, size, bounds.utf8_size(self.schema or ""))

    def context_after(self, reply: Settled) -> tuple[PlannedMessage, ...]:
        """Providers refuse an empty message, so an unanswered prompt stays out of the history."""
        if not (text := (reply.text or "").strip()):
            return self.context
        return (*self.context, self.prompt, PlannedMessage("assistant", (Part("reply", text),)))


Script = Generator[Ask, Settled, T]


class Playback(Generic[T]):
    """A script in progress. Once it has nothing more to ask, it has its outcome."""

    def __init__(self, script: Script[T]) -> None:
        self._script = script
        self.step = 0
        self.ask: Ask | None = next(script)
        self.outcome: T | None = None

    def answer(self, reply: Settled) -> None:
        self.step += 1
        try:
            self.ask = self._script.send(reply)
        except StopIteration as done:
            self.ask = None
            self.outcome = done.value


@lru_cache(maxsize=256)
def _response_format(schema_text: str) -> dict[str, Any]:
    schema = canonical.parse(schema_text)
    described = {"name": "answer", "schema": schema, "strict": contract.is_strict(schema)}
    return {"type": "json_schema", "json_schema": described}


def call_failure(reply: Settled) -> str:
    """In our words alone: a provider's own message may name an account."""
    status = f" (HTTP {reply.status})" if reply.status and reply.status != 200 else ""
    return f"the call failed: {reply.outcome}{status}"
