"""Worst cases. No tokenizer makes more tokens than a text has bytes, so bytes are the bound."""

from dataclasses import dataclass
from decimal import Decimal

from urusilla_core.study import prompts, wording
from urusilla_core.study.plan import Hop, Plan, PlannedTask
from urusilla_core.study.settings import Ceilings, Model

# What a chat template may add to a request, and to each message in it.
_TEMPLATE_TOKENS = 96
_MESSAGE_TOKENS = 16
MILLION = Decimal(1_000_000)


@dataclass(frozen=True, slots=True)
class Spend:
    calls: int = 0
    tokens: int = 0
    cost: Decimal = Decimal(0)

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.calls + other.calls, self.tokens + other.tokens, self.cost + other.cost)

    def __sub__(self, other: "Spend") -> "Spend":
        return self + other * -1

    def __mul__(self, times: int) -> "Spend":
        return Spend(self.calls * times, self.tokens * times, self.cost * times)

    def crosses(self, ceilings: Ceilings) -> str | None:
        """The first ceiling that this is over, as its setting reads."""
        for name, amount in (("calls", self.calls), ("tokens", self.tokens), ("cost", self.cost)):
            ceiling = getattr(ceilings, f"max_{name}")
            if ceiling is not None and amount > ceiling:
                return f"max_{name} = {ceiling}"
        return None


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def message_bound(prompt: prompts.Prompt) -> int:
    separators = len(prompts.SEPARATOR) * (len(prompt) - 1)
    return prompts.size(prompt, utf8_size) + separators + _MESSAGE_TOKENS


def reservation(plan: Plan, model: Model, messages_bound: int, schema_bytes: int) -> Spend:
    """The most that one call can cost."""
    read = _TEMPLATE_TOKENS + _MESSAGE_TOKENS + utf8_size(plan.system) + messages_bound
    read += schema_bytes if plan.constrained_output else 0
    cost = Decimal(0)
    if prices := model.prices:
        dearest = max(prices.input, prices.cached_input or 0, prices.cache_write or 0)
        cost = (read * dearest + model.max_output_tokens * prices.output) / MILLION
    return Spend(1, read + model.max_output_tokens, cost)


def _conversation(plan: Plan, model: Model, sizes: list[int], schema_bytes: int) -> Spend:
    total, context = Spend(), 0
    for size in sizes:
        total += reservation(plan, model, context + size, schema_bytes)
        context += size + model.max_output_tokens + _MESSAGE_TOKENS
    return total * (1 + plan.retries)


def largest_call(plan: Plan, model: Model, task: PlannedTask) -> Spend:
    """The largest reservation that a task is sure to need, however short its replies."""
    exchanges = (
        prompts.task_prompts(plan, task, prompts.sent_format(task, arm)) for arm in plan.arms
    )
    return reservation(plan, model, max(sum(map(message_bound, each)) for each in exchanges), 0)


def matched_set(plan: Plan, model: Model, task: PlannedTask) -> Spend:
    """The most that one repetition of one task can cost, over all arms."""
    repair = utf8_size(plan.repair_text) + wording.MAX_VIOLATION_BYTES + _MESSAGE_TOKENS
    schema_bytes = max(utf8_size(plan.contracts[turn.contract].schema) for turn in task.turns)

    def exchange(form: str, repairs: int) -> Spend:
        sizes = [message_bound(prompt) for prompt in prompts.task_prompts(plan, task, form)]
        return _conversation(plan, model, sizes + [repair] * repairs, schema_bytes)

    total = Spend()
    for arm in plan.arms:
        form = prompts.sent_format(task, arm)
        options = [exchange(form, plan.repairs)]
        if form == "urusilla" and plan.fallback:
            options = [exchange(form, plan.repairs - 1) + exchange(plan.fallback, 0)]
        if arm == "urusilla" and plan.hops:  # the receiver may choose a baseline
            options += [exchange("raw", plan.repairs), exchange("json", plan.repairs)]
        total += Spend(
            max(each.calls for each in options),
            max(each.tokens for each in options),
            max(each.cost for each in options),
        )
    return total


def negotiation(plan: Plan, hop: Hop) -> Spend:
    sizes = [message_bound(prompt) for prompt in prompts.negotiation_prompts(plan, hop)]
    return _conversation(plan, hop.model, sizes, utf8_size(hop.verdicts.schema or ""))


def worst_case(plan: Plan) -> Spend:
    sets = (matched_set(plan, model, task) for model in plan.models for task in plan.tasks)
    negotiations = (negotiation(plan, hop) for hop in plan.hops)
    return sum(sets, Spend()) * plan.repetitions + sum(negotiations, Spend())
