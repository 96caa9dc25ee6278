"""Assembles prompts from a plan's frozen pieces."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from urusilla_core.study.plan import Hop, Plan, PlannedTask, Question
from urusilla_core.tokens import Counter

SEPARATOR = "\n\n"


class Part(NamedTuple):
    kind: str  # system, teaching, message, contract, negotiation, repair or reply
    text: str


class Message(NamedTuple):
    role: str
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return SEPARATOR.join(part.text for part in self.parts)

    def on_the_wire(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.text}


def from_user(*parts: Part) -> Message:
    return Message("user", parts)


def size(messages: Iterable[Message], count: Counter) -> int:
    return sum(count(part.text) for message in messages for part in message.parts)


def opening(plan: Plan) -> tuple[Message, ...]:
    """What an agent holds before its first prompt."""
    return (Message("system", (Part("system", plan.system),)),) if plan.system else ()


def _teaching(text: str) -> tuple[Part, ...]:
    return (Part("teaching", text),) if text else ()


def task_prompts(plan: Plan, task: PlannedTask, name: str) -> list[Message]:
    """One prompt a turn. Teaching goes in once, and a contract again only when it changes."""
    rendering, prompts, contract = plan.renderings[name], [], None
    for turn in task.turns:
        parts = _teaching(rendering.teaching) if contract is None else ()
        parts += (Part("message", turn.messages[name]),)
        if turn.contract != contract:
            contract = turn.contract
            if line := plan.contracts[contract].lines[rendering.reply]:
                parts += (Part("contract", line),)
        prompts.append(Message("user", parts))
    return prompts


def question_prompt(question: Question) -> Message:
    return from_user(Part("negotiation", question.text))


def negotiation_prompts(plan: Plan, hop: Hop) -> list[Message]:
    """The longest conversation that a hop can hold outside its tasks. The first is the offer."""
    texts = (Part("negotiation", text) for text in (hop.envelope, hop.reach.text))
    offer = from_user(*_teaching(plan.urusilla_teaching), *texts)
    choice = max(hop.choice_after_pass, hop.choice_after_failure, key=lambda each: len(each.text))
    questions = (hop.verdicts, hop.reconstruction, choice, hop.retransmission)
    return [offer, *(question_prompt(each) for each in questions if each)]


def input_size(context: Iterable[Message], prompts: list[Message], count: Counter) -> int:
    """All that one agent reads, with earlier prompts charged again and replies left out."""
    held, total = size(context, count), 0
    for prompt in prompts:
        held += size([prompt], count)
        total += held
    return total


def task_input_size(plan: Plan, task: PlannedTask, rendering: str, count: Counter) -> int:
    return input_size(opening(plan), task_prompts(plan, task, rendering), count)
