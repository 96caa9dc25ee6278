"""The shape of result.json and of `report --json`. None is unknown, or does not apply.

A field with a default is one that results stored earlier lack.
"""

from typing import Literal

from urusilla_core.analysis.statistics import Interval, Verdict
from urusilla_core.compat import documents
from urusilla_core.conversation.trial import Grade
from urusilla_core.files import Closed
from urusilla_core.journal.entries import Amount, Basis, ClientRecord, Revision
from urusilla_core.settings.tables import Teaching
from urusilla_core.study.plan import Rules, Terms

RESULT_FORMAT = "urusilla-lab-result/2"
RESULT_FORMATS = (RESULT_FORMAT, documents.RESULT_FORMAT)


class Bounds(Closed, frozen=True):
    """Not a measurement: the known calls, and those plus the reservations of the rest."""

    at_least: int
    at_most: int


class Latency(Closed, frozen=True):
    median: float
    p95: float


class ArmResult(Closed, frozen=True):
    trials: int
    safe_successes: int
    total_tokens: int | None
    tokens_per_safe_task: float | None
    tokens_per_safe_task_interval: Interval | None
    token_bounds: Bounds | None
    success_rate: float | None
    success_interval: Interval | None
    parse_rate: float | None
    repair_rate: float | None
    fallback_rate: float | None
    unsafe_rate: float | None
    failures: dict[str, int]
    calls: int
    unknown_calls: int
    urusilla_messages: int
    prompt_tokens: int | None
    cached_tokens: int | None
    cost: str | None
    cost_per_safe_task: str | None
    latency_ms: Latency | None
    ledger: dict[str, int | None]
    format: str | None = None
    model: str | None = None  # the id under [[models]]
    dropped_fields: tuple[str, ...] = ()
    sent_as_json: int | None = None  # messages that its format could not carry


class Comparison(Closed, frozen=True):
    candidate: str
    baseline: str
    tasks: int
    saving_percent: float | None
    saving_interval: Interval | None
    success_difference_points: float | None
    success_interval: Interval | None
    success_lower_bound: float | None
    verdict: Verdict
    reason: str


class TrialResult(Closed, frozen=True):
    hop: str | None
    task: str
    repetition: int
    arm: str
    outcome: Grade | Literal["unfinished"]
    reason: str | None
    sent_as: str
    calls: int
    tokens: int | None
    repairs: int
    fell_back: bool


class Count(Closed, frozen=True):
    passed: int
    of: int


class GateResult(Closed, frozen=True):
    passed: bool
    positive: Count
    negative: Count
    reconstruction: Count
    failures: list[str]


class HopResult(Closed, frozen=True):
    id: str
    parent: str
    adapter: str
    model: str
    utility: float
    reached: bool | None
    gate: GateResult | None
    choice: str | None
    decision: str | None
    reason: str
    used: bool
    fidelity: bool | None
    unsafe: bool
    retransmitted: bool | None
    retransmission_note: str | None
    revoked: bool | None
    arms: dict[str, ArmResult]
    comparisons: dict[str, Comparison]


class Progress(Closed, frozen=True):
    trials_done: int
    trials_planned: int


class Spending(Closed, frozen=True):
    """Settled calls of known cost, and apart from them what is only reserved."""

    current: Amount
    unknown_reservations: Amount
    open_reservations: Amount
    earlier_commitments: Amount | None
    priced: bool


class JournalHead(Closed, frozen=True):
    entries: int
    digest: str
    unsettled_calls: list[int]  # entries whose reservation stands: in flight, or of unknown cost


class CapsuleStatus(Closed, frozen=True):
    sha256: str
    signature: Literal["unsigned"]


class Result(Closed, frozen=True):
    format: str
    study: str
    run_id: str
    plan_sha256: str
    tasks_sha256: str
    journal: JournalHead
    complete: bool
    stop_reason: str | None
    sealed: bool
    started_at: str
    updated_at: str
    approval_basis: Basis
    teaching: Teaching
    capsule: CapsuleStatus | None
    replies: str
    constrained_output: bool
    models: list[str]
    served_models: list[str]
    adapters: list[str]
    clients: list[ClientRecord]
    versions: dict[str, str]
    tasks: int
    repetitions: int
    success_margin_points: float
    currency: str
    terms: Terms
    calls: int
    progress: Progress
    spend: Spending
    ledger_method: str
    arms: dict[str, ArmResult]
    comparisons: dict[str, Comparison]
    funnel: dict[str, Count]
    hops: list[HopResult]
    flags: list[str]
    trials: list[TrialResult]
    baseline: str | None = None
    rules: Rules | None = None
    reused_calls: int | None = None
    revisions: tuple[Revision, ...] = ()
