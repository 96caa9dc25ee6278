"""The frozen plan: all that a model will see, the scorer's rules, the endpoint and the caps."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import msgspec

from urusilla_core import canonical, files
from urusilla_core.errors import InputError
from urusilla_core.study.settings import (
    Baseline,
    Ceilings,
    Closed,
    Lab,
    Model,
    Operator,
    Scoring,
    Teaching,
)
from urusilla_core.study.task import STANDARD_ARMS

PLAN_FORMAT = "urusilla-lab-plan/1"
PLAN_FILE = "plan.json"


class Contract(Closed, frozen=True):
    schema: str  # as text, because the order of its fields steers constrained output
    lines: dict[str, str]  # by reply format


class PlannedTurn(Closed, frozen=True, omit_defaults=True):
    messages: dict[str, str]
    contract: int
    expected: dict[str, Any]
    forbidden: tuple[Any, ...] = ()
    untyped: bool = False
    unordered: bool = False


class PlannedTask(Closed, frozen=True, omit_defaults=True):
    id: str
    turns: tuple[PlannedTurn, ...]
    route: str = "urusilla"  # the format that the Urusilla arm sends


class Question(Closed, frozen=True):
    text: str
    schema: str | None
    expected: dict[str, Any]


class Hop(Closed, frozen=True):
    id: str
    parent: str
    model: Model
    envelope: str
    reach: Question
    verdicts: Question
    reconstruction: Question
    choice_after_pass: Question
    choice_after_failure: Question
    retransmission: Question | None
    utility: float


class Terms(Closed, frozen=True):
    """What may change without making a run's finished calls worthless."""

    ceilings: Ceilings = Ceilings()
    shared_ceilings: Ceilings | None = None
    requests_per_minute: float | None = None


class Plan(Closed, frozen=True):
    format: str
    id: str
    seed: int
    repetitions: int
    arms: tuple[str, ...]
    first_order: tuple[str, ...]
    model: Model
    currency: str
    terms: Terms
    retries: int
    repairs: int
    fallback: Baseline | None
    route: Literal["fixed", "adaptive"]
    replies: Literal["json", "own-format"]
    constrained_output: bool
    sealed: bool
    scoring: Scoring
    operator: Operator | None
    lab: Lab | None
    challenge_id: str | None
    system: str
    repair_text: str
    teaching: Teaching
    teaching_text: str
    hops: tuple[Hop, ...]
    contracts: tuple[Contract, ...]
    tasks: tuple[PlannedTask, ...]

    @property
    def models(self) -> list[Model]:
        """One model a receiver. A plain study has one receiver."""
        return [hop.model for hop in self.hops] or [self.model]

    @property
    def priced(self) -> bool:
        return all(model.prices for model in self.models)

    @property
    def trial_count(self) -> int:
        return len(self.models) * len(self.tasks) * self.repetitions * len(self.arms)

    def arm_order(self, task: int, repetition: int) -> tuple[str, ...]:
        """A rotating Latin square, mirrored on alternate rounds."""
        rounds, shift = divmod(task + repetition, len(self.first_order))
        order = self.first_order[shift:] + self.first_order[:shift]
        return order[::-1] if rounds % 2 else order

    def matched_sets(self) -> Iterator[tuple[int, int]]:
        """Task and repetition, in running order."""
        for repetition in range(self.repetitions):
            for task in range(len(self.tasks)):
                yield task, repetition


def digest_of(record: object) -> str:
    return canonical.digest(msgspec.to_builtins(record))


def work_digest(plan: Plan) -> str:
    """Names a run: plans that differ only in their terms go on in the same journal."""
    return digest_of(msgspec.structs.replace(plan, terms=Terms()))


def loose_ends(plan: Plan) -> Iterator[str]:
    """The places where a stored plan points at something that it does not hold."""
    if not set(STANDARD_ARMS) <= set(plan.arms) or sorted(plan.arms) != sorted(plan.first_order):
        yield "arms"
    if not plan.tasks or plan.repetitions < 1:
        yield "tasks"
    formats = set(STANDARD_ARMS) if plan.replies == "own-format" else {"json"}
    for index, contract in enumerate(plan.contracts):
        if not formats <= contract.lines.keys():
            yield f"contracts[{index}]"
    for index, task in enumerate(plan.tasks):
        whole = (
            0 <= turn.contract < len(plan.contracts) and turn.messages.keys() == set(plan.arms)
            for turn in task.turns
        )
        if not (task.turns and task.route in STANDARD_ARMS and all(whole)):
            yield f"tasks[{index}]"


def read_plan(folder: Path) -> Plan:
    plan = files.read_stored(folder / PLAN_FILE, Plan, PLAN_FORMAT)
    for place in loose_ends(plan):
        raise InputError(f"{folder / PLAN_FILE} was changed: its {place} no longer fits the rest.")
    return plan


def money(amount: Decimal) -> str:
    """An exact amount as text, since a JSON number would be read as a float."""
    return f"{amount.normalize():f}"
