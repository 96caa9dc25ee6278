"""A message to a model, in the parts that its tokens are charged to."""

from typing import Any, NamedTuple

SEPARATOR = "\n\n"


class Part(NamedTuple):
    kind: str  # system, teaching, message, contract, negotiation, repair or reply
    text: str


class Message(NamedTuple):
    role: str
    parts: tuple[Part, ...]
    fields: dict[str, Any] | None = None  # a logged message's name, tool calls or call id

    @property
    def text(self) -> str:
        return SEPARATOR.join(part.text for part in self.parts)

    def on_the_wire(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.text, **(self.fields or {})}
