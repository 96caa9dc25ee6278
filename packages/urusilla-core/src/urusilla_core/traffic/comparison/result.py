"""The shape of `compare --json`. None is unknown. Intervals are over conversations."""

from typing import Literal

from msgspec import field

from urusilla_core.base.files import Closed
from urusilla_core.base.intervals import Interval
from urusilla_core.chat.billing import Prices
from urusilla_core.traffic.price_list import PricedBy

COMPARISON_FORMAT = "urusilla-lab-comparison/1"
Verdict = Literal["better", "worse", "unclear"]
Action = Literal["widen", "widen-with-risk", "undo", "hold"]
VERDICTS: dict[Action, Verdict] = {
    "widen": "better",
    "widen-with-risk": "unclear",
    "undo": "worse",
    "hold": "unclear",
}
Doubt = Literal[
    "too-few",
    "unrelated",
    "other-model",
    "outcomes-missing",
    "cold-cache",
    "refused",
    "no-success",
    "calls-fail",
    "drift",
]


class Side(Closed, frozen=True, kw_only=True):
    """As billed. Figures of success leave out the youngest, and count no outcome as no success."""

    conversations: int
    calls: int
    tokens: int
    cost: float | None
    successes: int | None
    unknown_outcomes: int
    failed_calls: int  # that got no reply, and are not among `calls`
    refused_changes: int  # calls that went as the app made them, since a change was refused
    calls_counted_by_us: int
    calls_with_projected_cache: int
    calls_without_output: int  # with neither a reply nor its count: only their input is counted
    calls_per_conversation: float | None
    tokens_per_conversation: float | None
    cost_per_conversation: float | None
    calls_per_success: float | None
    tokens_per_success: float | None
    cost_per_success: float | None
    cached_percent: float | None
    success_percent: float | None
    intervals: dict[str, Interval]  # of the eight figures above


class Change(Closed, frozen=True):
    """In tokens a conversation. The agents add up to the whole, and so do the parts."""

    kind: str  # agent, part or tool
    name: str
    before: float
    after: float


class Judgement(Closed, frozen=True, kw_only=True):
    action: Action = "hold"
    verdict: Verdict
    unclear_because: Doubt | None = None
    worse_because: Literal["dearer", "less-successful", "no-reply"] | None = None
    judged_by: Literal["money", "tokens"]
    has_outcomes: bool  # without them, the saving is per conversation and not per success
    saving_percent: float | None = None
    saving_interval: Interval | None = None
    judged_costs: tuple[float, float] | None = None  # of which that is the saving: before and after
    success_points: float | None = None
    success_interval: Interval | None = None
    success_confidence_percent: int = 95
    among_rated: bool = (
        False  # success is of the conversations that have an outcome, and not of all
    )
    marks_only_failures: bool = False  # so a conversation without an outcome counts as a success
    narrowed_margin_points: float | None = None  # where few conversations are marked at all
    break_even: float | None = None  # the worth of a success at which the worst case does not pay
    margin_points: float
    conversations_needed: int | None = None  # in all, over both sides
    tasks_needed: int | None = None  # where more conversations of the same tasks cannot settle it
    advised_share: float | None = None  # None where the present one should stay
    successes_at_risk: int | None = None  # at worst, until it is settled
    fails_more: bool = False  # more of the later side's conversations have a call that failed


class ModelShift(Closed, frozen=True):
    """The model whose share of the calls grew most, in percent."""

    model: str
    before: float
    after: float


class Comparison(Judgement, frozen=True, kw_only=True):
    format: str
    randomised: bool
    paired_tasks: int
    prices: Prices | None
    models: dict[str, PricedBy | None]  # where each one's price came from
    logs: list[str]
    days: tuple[str, str] | None  # of the first conversation and the last, in UTC
    shares: list[float]  # of a rollout, where its log has them
    reads_the_same: bool  # the later side had a policy, which changed no text and no model
    before: Side
    after: Side
    growth_percent: float | None  # of tokens a conversation
    cost_growth_percent: float | None = None  # of money a conversation, where that is known
    too_young: int = 0  # conversations that were left out, since their outcome may be on its way
    is_cache_projected: bool = False  # each side was priced as if it had all the traffic
    model_shift: ModelShift | None = None
    failure_causes: dict[str, int] = field(default_factory=dict)  # of the later side's failed calls
    changes: list[Change]
    warnings: list[str]
    next_command: str = ""
    next_purpose: str = ""  # the words that go before it
