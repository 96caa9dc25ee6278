"""Our own words to the model, and the prompts that are assembled from a plan's frozen pieces."""

from collections.abc import Iterable
from functools import lru_cache

from urusilla_core.base import canonical
from urusilla_core.base.tokens import Counter
from urusilla_core.chat import Request
from urusilla_core.chat.types import definitions_text
from urusilla_core.formats.base import ReplyShape
from urusilla_core.study.grading.contract import example
from urusilla_core.study.plan import Part, Plan, PlannedMessage, PlannedTask, Relay


def from_user(*parts: Part) -> PlannedMessage:
    return PlannedMessage("user", parts)


def size(messages: Iterable[PlannedMessage], count: Counter) -> int:
    total = 0
    for message in messages:
        for part in message.parts:
            total += count(part.text)
        if message.fields:
            total += sum(map(count, message.tool_call_texts()))
    return total


def opening(plan: Plan) -> tuple[PlannedMessage, ...]:
    """What an agent holds before its first prompt."""
    return _system(plan.system)


@lru_cache(maxsize=8)  # one object for all of a study's trials
def _system(text: str) -> tuple[PlannedMessage, ...]:
    return (PlannedMessage("system", (Part("system", text),)),) if text else ()


def task_opening(plan: Plan, task: PlannedTask, name: str) -> tuple[PlannedMessage, ...]:
    """A task's own system message takes the place of the study's."""
    if not (history := task.history.get(name, ())):
        return opening(plan)
    earlier = history[:-1] if task.ends_in_prompt else history
    return earlier if history[0].role == "system" else (*opening(plan), *earlier)


def whole_task(plan: Plan, task: PlannedTask, name: str) -> list[PlannedMessage]:
    return [*task_opening(plan, task, name), *task_prompts(plan, task, name)]


@lru_cache(maxsize=256)
def _shared_part(kind: str, text: str) -> tuple[Part, ...]:
    """A part that many prompts hold, or nothing if it is empty."""
    return (Part(kind, text),) if text else ()


def task_prompts(plan: Plan, task: PlannedTask, name: str) -> list[PlannedMessage]:
    """One prompt a turn. Teaching goes in once, and a contract again only when it changes."""
    rendering, prompts, contract = plan.renderings[name], [], None
    parts = _shared_part("teaching", plan.grader.opening_teaching(rendering.teaching))
    for turn in task.turns:
        if text := turn.messages[name]:
            parts += (Part("message", text),)
        if turn.contract != contract:
            contract = turn.contract
            parts += _shared_part("contract", plan.contracts[contract].lines[rendering.reply])
        prompts.append(PlannedMessage("user", parts))
        parts = ()
    if task.ends_in_prompt:
        last = task.history[name][-1]
        prompts[0] = last._replace(parts=last.parts + prompts[0].parts)
    return prompts


def sender_messages(plan: Plan, relay: Relay, name: str) -> tuple[PlannedMessage, PlannedMessage]:
    """A sender's system message and prompt. Neither holds the instruction or the answer."""
    assert plan.sender
    brief = (Part("system", plan.sender.brief),) if plan.sender.brief else ()
    teaching = Part("teaching", plan.renderings[name].sender_teaching)
    return (
        PlannedMessage("system", (Part("system", plan.sender.system), *brief)),
        from_user(teaching, Part("message", f"The facts:\n{relay.facts}")),
    )


def relayed(prompt: PlannedMessage, relay: Relay, written: str) -> PlannedMessage:
    """`prompt` with a sender's text and the instruction in place of the harness's message."""
    told = [Part("message", text) for text in (written, relay.instruction) if text.strip()]
    parts = (told if part.kind == "message" else [part] for part in prompt.parts)
    return prompt._replace(parts=tuple(part for each in parts for part in each))


def relays(plan: Plan, task: PlannedTask, name: str) -> list[Relay]:
    return [relay for turn in task.turns if (relay := plan.relay(turn, name))]


def input_size(
    context: Iterable[PlannedMessage], prompts: list[PlannedMessage], count: Counter
) -> int:
    """All that one agent reads, with earlier prompts charged again and replies left out."""
    held, total = size(context, count), 0
    for prompt in prompts:
        held += size([prompt], count)
        total += held
    return total


def task_input_size(plan: Plan, task: PlannedTask, rendering: str, count: Counter) -> int:
    return input_size(
        task_opening(plan, task, rendering), task_prompts(plan, task, rendering), count
    )


def tools_text(offer: Request | None) -> str:
    """The definitions, spelled as their tokens are counted."""
    return definitions_text(offer.tools) if offer else ""


REPAIR = "That reply broke the contract: {violation}. Reply again as the contract says."
SENDER_SYSTEM = (
    "You pass facts on to another agent, which sees only your reply. "
    "You have no tools; take no action."
)
MAX_VIOLATION_BYTES = 800

_CONTRACTS = {
    "schema": "Reply with only a JSON object that fits this schema: {schema}",
    "example": "Reply with only JSON like {example}",
}


def contract_line(schema: str, shape: ReplyShape = "json", style: str = "schema") -> str:
    """The contract for one shape of reply. `style` is the study's `contract` setting."""
    if shape == "bare":
        return ""
    if shape == "lines":
        return (
            "Reply with only one `name: value` line a field, lists separated by commas, "
            f"to fit this schema: {schema}"
        )
    if shape == "resolve":
        escape = ' (write the key "kind" as "kind_")' if '"kind"' in schema else ""
        return (
            "Reply with only an Urusilla RESOLVE message, as JSON, whose "
            f"body.result{escape} fits this schema: {schema}"
        )
    pieces = _CONTRACTS.get(style, style).split("{example}")
    filled = [piece.replace("{schema}", schema) for piece in pieces]
    return example(canonical.parse(schema)).join(filled) if len(filled) > 1 else filled[0]
