"""The shape of result.json and of `report --json`. None is unknown, or does not apply.

A field with a default is one that results stored earlier lack.
"""

from decimal import Decimal
from typing import Literal

from urusilla_core.analysis.decision.standing import Standing
from urusilla_core.analysis.decision.statistics import Verdict
from urusilla_core.base import compat
from urusilla_core.base.files import Closed
from urusilla_core.base.intervals import Interval
from urusilla_core.chat.billing import MILLION
from urusilla_core.running.journal.entries import Amount, Basis, ClientRecord, Revision, StopCause
from urusilla_core.running.scripts.trial import Grade
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study.grading.graders import ANSWERS, GRADERS, Grader
from urusilla_core.study.plan import Terms
from urusilla_core.study.settings.tables import Objective, Teaching, Traffic

RESULT_FORMAT = "urusilla-lab-result/3"
RESULT_FORMATS = (RESULT_FORMAT, *compat.RESULT_FORMATS)
Undecided = Literal[
    "incomplete",
    "no-tasks",
    "no-candidate",
    "no-usage",
    "one-task",
    "message-not-tested",
    "too-few-tasks",
    "prose-not-judged",
]


def rounded(value: float) -> float:
    return round(value, 6) + 0.0


class Bounds(Closed, frozen=True):
    """Not a measurement: the known calls, and those plus the reservations of the rest."""

    at_least: int
    at_most: int


class Latency(Closed, frozen=True):
    median: float
    p95: float


LostAt = Literal["sender-format", "sender-facts", "receiver", "unknown"]


class Share(Closed, frozen=True):
    """What an arm's senders or its receivers cost, failed trials included. None if unknown."""

    tokens: int | None
    cost: str | None


class SenderResult(Closed, frozen=True):
    writing: Share
    reading: Share
    messages: dict[str, int]  # by how each read back
    cut_off: int  # messages that met the sender's output limit
    lost_at: dict[str, int]  # failed trials


class Projected(Closed, frozen=True):
    """An arm's calls with the cache that the app's own would have had."""

    prompt_tokens: int  # of the calls whose cost is known
    cached_tokens: int
    cost: str | None
    cost_bounds: tuple[str, str] | None = None  # in its place, where some calls are unknown
    written_tokens: int | None = None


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
    left_unchanged: int | None = None  # the same for payloads in traffic
    own_teaching: str | None = None  # where it is not its format's
    tokens_by_part: dict[str, int] = {}  # of the calls whose cost is known
    repairs_tried: int | None = None  # trials
    repairs_worked: int | None = None  # those of them that then succeeded
    unknown_causes: dict[str, int] = {}
    provider_cost: str | None = None  # in USD, where the provider states it
    # At full prices, since the order of a study's calls decides who gets a cache discount.
    uncached_cost: str | None = None
    cost_bounds: tuple[str, str] | None = None  # in its place, where some calls are unknown
    saving_per_million_safe_tasks: str | None = None  # against the baseline
    sender: SenderResult | None = None
    policy: PolicySettings | None = None  # that applies it in an app
    projected: Projected | None = None

    @property
    def known_tokens(self) -> int:
        """The total, or where some calls are unknown, its lower bound."""
        return self.token_bounds.at_least if self.token_bounds else self.total_tokens or 0

    @property
    def expected_cost(self) -> str | None:
        """What these calls would cost in the app: with its cache, or else at full prices."""
        return self.projected.cost if self.projected else self.uncached_cost

    @property
    def losses(self) -> list[str]:
        return self.policy.losses() if self.policy else list(self.dropped_fields)

    def cost_per_million(self) -> tuple[Decimal, Decimal] | None:
        """The least and the most that a million safely completed tasks would cost."""
        bounds = (self.projected or self).cost_bounds
        ends = bounds or (self.expected_cost and (self.expected_cost,) * 2)
        if not (ends and self.safe_successes):
            return None
        low, high = (round(Decimal(end) * MILLION / self.safe_successes, 6) for end in ends)
        return low, high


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


class Candidate(Closed, frozen=True):
    """One arm against the baseline, at the recommendation's own level of confidence."""

    standing: Standing
    saving_percent: float | None
    saving_interval: Interval | None
    success_points: float
    success_points_at_worst: float


class Recommendation(Closed, frozen=True, kw_only=True):
    action: Literal["switch", "switch-with-risk", "keep", "undecided"]
    arm: str | None = None  # the one to use
    baseline: str
    saving_percent: float | None = None
    saving_interval: Interval | None = None
    success_points_at_worst: float | None = None
    tasks_needed: int | None = None  # in all, to settle what is left open
    more_tokens: int | None = None  # that those further tasks would take
    more_cost: str | None = None
    rollout_is_cheaper: bool = False  # than those tasks, as a way to know
    rests_on_bounds: bool = False
    less_successful_than: tuple[str, ...] = ()
    undecided_because: Undecided | None = None
    leader: str | None = None  # the cheapest candidate that is still open
    control: str | None = None  # the arm that is sent no facts
    candidates: dict[str, Candidate]
    objective: Objective = "tokens"  # what the savings are of


class StoppedArm(Closed, frozen=True):
    look: int
    cause: StopCause


class Stopping(Closed, frozen=True):
    """What the looks did. The savings are estimates, at each arm's mean cost of a trial."""

    looks: int
    arms: dict[str, StoppedArm]
    trials_not_sent: int
    tokens_saved: int | None
    cost_saved: str | None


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
    lost_at: LostAt | None = None  # where a model wrote the message, and the trial failed


class CommonFailure(Closed, frozen=True):
    """One cause for which most trials failed. A control's are not counted."""

    cause: str  # `wrong`, the code of a broken contract, or how a call failed
    trials: int
    of: int


class ToolAgreement(Closed, frozen=True):
    """Of the tasks whose logged reply called this tool. Both are by arm."""

    trials: dict[str, int]
    agreed: dict[str, int]


class Disagreement(Closed, frozen=True):
    task: str
    repetition: int
    arm: str
    kind: str
    logged: str
    given: str
    baseline_agreed: bool | None  # its own rerun of the same call; None if that has no reply
    judges_reason: str | None = None  # where a model judged the two to differ


class Agreement(Closed, frozen=True):
    by_tool: dict[str, ToolAgreement]
    kinds: dict[str, dict[str, int]]  # by arm, how many disagreements are of each kind
    disagreements: list[Disagreement]


class Count(Closed, frozen=True):
    passed: int
    of: int


class Shortfall(Closed, frozen=True):
    """A tool or an agent on which an arm succeeds less often than the baseline."""

    kind: Literal["tool", "agent"]
    name: str
    tasks: int
    agreed: int
    baseline_agreed: int


class Invented(Closed, frozen=True):
    """Tasks on which a reply held a value that stands nowhere in its request."""

    tasks: int
    ours: int
    baselines: int
    is_credible: bool  # that the arm does so more often


class ExtraSpend(Closed, frozen=True):
    """Calls that are in no arm's figures."""

    calls: int
    tokens: int | None
    cost: str | None


class JudgeResult(Closed, frozen=True):
    model: str
    passed: bool | None  # None until its test has ended
    test: dict[str, Count]  # by the kind of pair
    spend: ExtraSpend


class Safeguards(Closed, frozen=True):
    prose_percent: float  # of the calls
    unjudged_percent: float  # of the calls, in the arm with the most
    unjudged_arms: list[str]  # that are not advised for that reason
    worse_on: dict[str, list[Shortfall]]  # by arm
    too_few_calls: dict[str, int]  # by tool, the calls on which the baseline agreed with the log
    always_failed: dict[str, list[Shortfall]]  # by arm, where the calls are too few to prove harm
    guards: ExtraSpend
    judge: JudgeResult | None
    unchecked_arms: list[str] = []  # that leave something out, while their prose is unjudged
    invents: dict[str, Invented] = {}  # by arm, where that is more often than the margin allows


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
    reused_calls: int | None = None
    revisions: tuple[Revision, ...] = ()
    recommendation: Recommendation | None = None
    recommendations: dict[str, Recommendation] = {}  # by the ids of [[models]]
    accepted_tasks: tuple[str, ...] = ()  # that the user exempted from the fairness checks
    scored_by: str = ANSWERS.name
    traffic: Traffic | None = None
    corrected_answers: int = 0  # logged replies that the user has replaced
    conversations: int | None = None  # where some tasks share one
    tools_shown: tuple[str, ...] = ()
    agreement: Agreement | None = None
    stopping: Stopping | None = None
    safeguards: Safeguards | None = None
    common_failure: CommonFailure | None = None
    guard_trials: list[TrialResult] = []

    @property
    def grader(self) -> Grader:
        return GRADERS.get(self.scored_by, ANSWERS)

    @property
    def decides_across_models(self) -> bool:
        return not self.recommendations and any(arm.model for arm in self.arms.values())

    def model_of(self, arm: str) -> str:
        """Its name, as the provider knows it."""
        ids = list(dict.fromkeys(each.model for each in self.arms.values()))
        return self.models[ids.index(self.arms[arm].model)]

    def each_recommendation(self) -> list[Recommendation]:
        return list(self.recommendations.values() or filter(None, [self.recommendation]))
