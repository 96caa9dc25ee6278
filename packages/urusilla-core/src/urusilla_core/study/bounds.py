"""Worst cases. No tokenizer makes more tokens than a text has bytes, so bytes are the bound."""

from collections.abc import Iterator
from decimal import Decimal
from functools import reduce

import msgspec
from msgspec import UNSET, Struct

from urusilla_core.base import canonical
from urusilla_core.chat import Request
from urusilla_core.formats.registry import LAB_BASELINES
from urusilla_core.study import judging, prompts
from urusilla_core.study.plan import SEPARATOR, Plan, PlannedMessage, PlannedTask
from urusilla_core.study.settings.tables import Ceilings, Model

# What a chat template may add to a request, and to each message in it.
_TEMPLATE_TOKENS = 96
_MESSAGE_TOKENS = 16
_TOOL_USE_TOKENS = 1024  # for the instructions that providers add to a request with tools


class Spend(Struct, frozen=True):
    calls: int = 0
    tokens: int = 0
    cost: Decimal = Decimal(0)

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.calls + other.calls, self.tokens + other.tokens, self.cost + other.cost)

    def __sub__(self, other: "Spend") -> "Spend":
        return self + other * -1

    def __mul__(self, times: int) -> "Spend":
        return Spend(self.calls * times, self.tokens * times, self.cost * times)

    def or_more(self, other: "Spend") -> "Spend":
        """The larger of each amount."""
        return Spend(
            max(self.calls, other.calls), max(self.tokens, other.tokens), max(self.cost, other.cost)
        )

    def crosses(self, ceilings: Ceilings) -> str | None:
        """The first ceiling that this is over, as its setting reads."""
        for name, amount in (("calls", self.calls), ("tokens", self.tokens), ("cost", self.cost)):
            ceiling = getattr(ceilings, f"max_{name}")
            if ceiling is not None and amount > ceiling:
                return f"max_{name} = {ceiling}"
        return None


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def message_bound(message: PlannedMessage) -> int:
    size = _MESSAGE_TOKENS - len(SEPARATOR)
    for part in message.parts:
        size += len(SEPARATOR) + utf8_size(part.text)
    return size + utf8_size(canonical.minified(message.fields)) if message.fields else size


def offer_bound(offer: Request | None) -> int:
    return len(msgspec.json.encode(offer)) + _TOOL_USE_TOKENS if offer else 0


def reservation(plan: Plan, model: Model, messages_bound: int, schema_bytes: int) -> Spend:
    """The most that one call can cost."""
    read = _TEMPLATE_TOKENS + messages_bound + (schema_bytes if plan.constrained_output else 0)
    limit, prices = model.max_output_tokens, model.prices
    if not prices:
        return Spend(1, read + limit)
    for_an_hour = prices.cache_write_1h is not UNSET or any(
        each.policy and each.policy.caches_for_an_hour for each in plan.renderings.values()
    )
    cost = prices.tariff(Decimal).worst_cost(read, limit, for_an_hour=for_an_hour)
    return Spend(1, read + limit, cost)


def _conversation(
    plan: Plan, model: Model, context: int, sizes: list[int], schema_bytes: int
) -> Spend:
    total = Spend()
    for size in sizes:
        total += reservation(plan, model, context + size, schema_bytes)
        context += size + model.max_output_tokens + _MESSAGE_TOKENS
    return total


def _prompt_bounds(plan: Plan, task: PlannedTask, name: str) -> list[int]:
    """A sender's text is bounded by its output limit."""
    sent = prompts.task_prompts(plan, task, name)
    if not plan.sender:
        return list(map(message_bound, sent))
    sizes = []
    for turn, prompt in zip(task.turns, sent, strict=True):
        if relay := plan.relay(turn, name):
            envelope = utf8_size(relay.envelope) if plan.renderings[name].has_envelope else 0
            written = plan.sender.max_output_tokens + envelope + len(SEPARATOR)
            sizes.append(message_bound(prompts.relayed(prompt, relay, "")) + written)
        else:
            sizes.append(message_bound(prompt))
    return sizes


def _sender_calls(plan: Plan, model: Model, task: PlannedTask, name: str) -> Iterator[Spend]:
    for relay in prompts.relays(plan, task, name):
        size = sum(map(message_bound, prompts.sender_messages(plan, relay, name)))
        yield reservation(plan, plan.as_sender(model), size, 0)


def largest_call(plan: Plan, receiver: int, task: PlannedTask) -> Spend:
    """The largest reservation that a task is sure to need, however short its replies."""
    calls: list[Spend] = []
    for arm in plan.arms_of(receiver):
        name = task.rendering_for(arm)
        model = plan.model_for(task, name, receiver)
        size = sum(map(message_bound, prompts.whole_task(plan, task, name)))
        calls.append(reservation(plan, model, size + offer_bound(plan.offer(task, name)), 0))
        calls += _sender_calls(plan, model, task, arm.rendering)
    return reduce(Spend.or_more, calls)


def _judging(plan: Plan, task: PlannedTask, reply: str | None = None) -> Spend:
    """One call of the judge. An arm's reply is not yet known, and is taken at its longest."""
    if not (plan.judge and task.has_prose):
        return Spend()
    size = sum(map(message_bound, judging.messages(plan, task, reply or "")))
    size += plan.judge.longest_reply if reply is None else 0
    return reservation(plan, plan.callees[plan.judge.callee], size, 0)


def matched_set(plan: Plan, receiver: int, task: PlannedTask, *, is_guard: bool = False) -> Spend:
    """The most that one repetition of one task can cost, over all of one model's arms."""
    repair = utf8_size(plan.repair_text) + prompts.MAX_VIOLATION_BYTES + _MESSAGE_TOKENS
    schema_bytes = max(utf8_size(plan.contracts[turn.contract].schema) for turn in task.turns)

    def attempt(rendering: str, repairs: int) -> Spend:
        model = plan.model_for(task, rendering, receiver)
        sizes = _prompt_bounds(plan, task, rendering) + [repair] * repairs
        opening = sum(map(message_bound, prompts.task_opening(plan, task, rendering)))
        opening += offer_bound(plan.offer(task, rendering))
        reading = _conversation(plan, model, opening, sizes, schema_bytes)
        return sum(_sender_calls(plan, model, task, rendering), reading) if plan.sender else reading

    total, judged = Spend(), _judging(plan, task)
    for arm in plan.arms_of(receiver):
        rendering = task.rendering_for(arm)
        if rendering in task.unchanged or (is_guard and rendering in plan.controls):
            continue
        if arm.fallback and rendering == arm.rendering:
            worst = attempt(rendering, plan.repairs - 1) + attempt(arm.fallback, 0)
        else:
            worst = attempt(rendering, plan.repairs)
        if plan.is_chain and plan.renderings[arm.rendering].is_urusilla:
            for chosen in LAB_BASELINES:  # a receiver may take the tasks in either instead
                worst = worst.or_more(attempt(chosen, plan.repairs))
        total += worst + judged
    return total * (1 + plan.retries)


def worst_case(plan: Plan) -> Spend:
    receivers = range(len(plan.models))
    sets = (matched_set(plan, receiver, task) for receiver in receivers for task in plan.tasks)
    total = sum(sets, Spend()) * plan.repetitions
    for task in plan.guard_tasks or ():
        total = sum((matched_set(plan, each, task, is_guard=True) for each in receivers), total)
    for pair in plan.judge.test if plan.judge else ():
        total += _judging(plan, plan.with_guards[pair.task], pair.text) * (1 + plan.retries)
    for talk in plan.side_talks():
        sizes = [message_bound(prompt) for prompt in talk.prompts]
        opening = sum(map(message_bound, prompts.opening(plan)))
        once = _conversation(plan, talk.model, opening, sizes, utf8_size(talk.schema))
        total += once * (1 + plan.retries)
    return total
