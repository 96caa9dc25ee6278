"""A message as a plan stores it: in the parts that its tokens are charged to."""

from typing import NamedTuple

from urusilla_core.chat import Body, Message, openai

SEPARATOR = "\n\n"


class Part(NamedTuple):
    kind: str  # system, teaching, message, contract, negotiation, repair or reply
    text: str


class PlannedMessage(NamedTuple):
    """`fields` are a logged message's others, and its content where that is not plain text."""

    role: str
    parts: tuple[Part, ...]
    fields: Body | None = None

    @property
    def text(self) -> str:
        return SEPARATOR.join(part.text for part in self.parts)

    def on_the_wire(self) -> Body:
        content = {"content": self.text} if self.parts else {}
        return {"role": self.role, **content, **(self.fields or {})}

    def message(self) -> Message:
        if self.parts and not self.fields:
            return Message(self.role, self.text)
        return openai.read_message(self.on_the_wire())

    def tool_call_texts(self) -> list[str]:
        calls = (self.fields or {}).get("tool_calls", ())
        return [f"{call['function']['name']} {call['function']['arguments']}" for call in calls]
