"""Splits the provider's counts into the Lab's categories, so that they sum exactly."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from urusilla_core.chat.billing import Bill
from urusilla_core.running.journal.index import Attempt
from urusilla_core.running.scripts.asks import Ask
from urusilla_core.running.scripts.replay import Job
from urusilla_core.study.plan import Plan

CATEGORIES = (
    "task_input",
    "system_role",
    "agent_input_history",
    "agent_output_visible",
    "final_answer",
    "format_induction",
    "encode_decode_model",
    "negotiation_profile",
    "repair_retry",
    "tool_request",
    "tool_result",
    "safety_filter",
    "hidden_reasoning_billed",
    "unclassified",
)
# No model filters for us, and no tool ever runs.
_CANNOT_OCCUR = {"tool_result", "safety_filter"}
_WRITING = "encode_decode_model"
_PROMPT_CATEGORY = {
    "system": "system_role",
    "tools": "system_role",
    "history": "agent_input_history",
    "teaching": "format_induction",
    "message": "task_input",
    "contract": "task_input",
}
PARTS = (
    *("writing", "system", "tools", "teaching", "message", "history", "replies", "repairs"),
    *("failed_trials", "other"),
)
_PART = {
    _WRITING: "writing",
    "system_role": "system",
    "format_induction": "teaching",
    "negotiation_profile": "teaching",
    "task_input": "message",
    "agent_input_history": "history",
    "repair_retry": "repairs",
    "unclassified": "other",
}


def apportion(total: int, weights: dict[str, int]) -> dict[str, int]:
    """Whole shares of `total` by largest remainder."""
    whole = sum(weights.values())
    shares = {name: total * weight // whole for name, weight in weights.items()}
    by_remainder = sorted([(-(total * weight % whole), name) for name, weight in weights.items()])
    for _, name in by_remainder[: total - sum(shares.values())]:
        shares[name] += 1
    return shares


@dataclass
class Ledger:
    calls: int = 0
    has_sender: bool = False
    unknown_calls: int = 0
    known_tokens: int = 0
    reserved_tokens: int = 0  # of the unknown calls
    prompt_tokens: int = 0
    fallback_tokens: int = 0  # the part of repair_retry that fallbacks took
    definition_tokens: int = 0  # the part of system_role that tool definitions took
    cached_tokens: int | None = 0
    known_cost: Decimal | None = Decimal(0)
    uncached_cost: Decimal = Decimal(0)  # of the known calls, at full prices
    provider_cost: Decimal | None = Decimal(0)  # None unless every call states one
    reserved_cost: Decimal = Decimal(0)
    unknown_causes: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    hidden: set[str] = field(default_factory=set)  # categories that some call did not expose

    @property
    def total(self) -> int | None:
        return None if self.unknown_calls else self.known_tokens

    def categories(self) -> dict[str, int | None]:
        """What is known of a hidden category goes under `unclassified`, so the rest still sum."""
        if self.unknown_calls:
            absent = _CANNOT_OCCUR if self.has_sender else {*_CANNOT_OCCUR, _WRITING}
            return {name: 0 if name in absent else None for name in CATEGORIES}
        split = {name: None if name in self.hidden else self.counts[name] for name in CATEGORIES}
        moved = sum(self.counts[name] for name in self.hidden)
        return split | {"unclassified": self.counts["unclassified"] + moved}

    def parts(self) -> Counter[str]:
        """The known tokens, in a reader's terms."""
        parts: Counter[str] = Counter()
        for category, count in self.counts.items():
            parts[_PART.get(category, "replies")] += count
        parts["system"] -= self.definition_tokens
        parts["tools"] = self.definition_tokens
        return parts

    def add(
        self, plan: Plan, ask: Ask, attempt: Attempt, *, last_try: bool, last_step: bool
    ) -> None:
        self.calls += 1
        self.has_sender |= ask.purpose == "write"
        if (bill := attempt.bill) is None:
            self.unknown_calls += 1
            self.reserved_tokens += attempt.call.reserved_tokens
            self.reserved_cost += attempt.call.reserved_cost or 0
            outcome = attempt.settled.outcome if attempt.settled else "in-flight"
            self.unknown_causes["no-usage" if outcome == "reply" else outcome] += 1
            return
        self.known_tokens += bill.total
        self.prompt_tokens += bill.prompt
        cached, cost = self.cached_tokens, self.known_cost
        prices = plan.callees[attempt.call.receiver].prices
        self.cached_tokens = None if cached is None or bill.cached is None else cached + bill.cached
        tariff = prices.tariff(Decimal) if prices else None
        self.known_cost = None if cost is None or tariff is None else cost + tariff.cost(bill)
        stated, so_far = bill.stated_cost, self.provider_cost
        self.provider_cost = None if stated is None or so_far is None else so_far + stated
        self.uncached_cost += tariff.cost(Bill(bill.prompt, bill.output)) if tariff else 0
        if not bill.total:
            return
        self.counts["unclassified"] += bill.unclassified
        self.counts["hidden_reasoning_billed"] += bill.reasoning or 0
        if bill.reasoning is None:
            self.hidden.add("hidden_reasoning_billed")
        if ask.purpose in ("repair", "fallback") or not last_try:
            self.counts["repair_retry"] += bill.prompt + bill.visible
            if ask.purpose == "fallback":
                self.fallback_tokens += bill.prompt + bill.visible
        elif ask.purpose == "write":
            self.counts[_WRITING] += bill.prompt + bill.visible
        else:
            self._split(ask, attempt, bill, last_step)

    def _split(self, ask: Ask, attempt: Attempt, bill: Bill[int], last_step: bool) -> None:
        def category(role: str) -> str:
            of_the_task = ask.purpose == "task" or role == "teaching"
            return (
                _PROMPT_CATEGORY.get(role, "unclassified") if of_the_task else "negotiation_profile"
            )

        if (estimate := attempt.call.estimate) and sum(estimate.values()) > 0:
            for role, share in apportion(bill.prompt, estimate).items():
                self.counts[category(role)] += share
                if role == "tools":
                    self.definition_tokens += share
        else:
            self.counts["unclassified"] += bill.prompt
            roles = ["system", *(part.kind for part in ask.prompt.parts)]
            if ask.has_history:
                roles.append("history")
            self.hidden.update(map(category, roles))
        if attempt.settled and attempt.settled.tool_calls:
            output = "tool_request"
        elif ask.purpose != "task":
            output = "negotiation_profile"
        else:
            output = "final_answer" if last_step and not ask.calls_after else "agent_output_visible"
        self.counts[output] += bill.visible


def ledger_of(plan: Plan, jobs: Iterable[Job[Any]], onto: Ledger | None = None) -> Ledger:
    ledger = onto or Ledger()
    for job in jobs:
        for step in job.steps:
            for attempt in step.attempts:
                last_try, last_step = attempt is step.attempts[-1], step is job.steps[-1]
                ledger.add(plan, step.ask, attempt, last_try=last_try, last_step=last_step)
    if not plan.arms_are_priced:
        ledger.known_cost = None
    return ledger


def tokens_of(job: Job[Any]) -> int | None:
    bills = [attempt.bill for attempt in job.attempts()]
    return sum(bill.total for bill in bills if bill) if all(bills) else None
