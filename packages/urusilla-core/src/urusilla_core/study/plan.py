"""The frozen plan: all that a model will see, the scorer's rules, the endpoint and the caps."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import msgspec

from urusilla_core import canonical, files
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


def read_plan(folder: Path) -> Plan:
    return files.read_stored(folder / PLAN_FILE, Plan, PLAN_FORMAT)


def money(amount: Decimal) -> str:
    """An exact amount as text, since a JSON number would be read as a float."""
    return f"{amount.normalize():f}"
