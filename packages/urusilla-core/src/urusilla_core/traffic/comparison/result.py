"""The shape of `compare --json`. None is unknown. Intervals are over conversations."""

from typing import Literal

from urusilla_core.base.files import Closed
from urusilla_core.base.intervals import Interval
from urusilla_core.chat.billing import Prices
from urusilla_core.traffic.price_list import PricedBy

COMPARISON_FORMAT = "urusilla-lab-comparison/1"
Verdict = Literal["better", "worse", "unclear"]
Doubt = Literal[
    "too-few",
    "unrelated",
    "other-model",
    "outcomes-missing",
    "unknown-dearer",
    "no-success",
    "calls-fail",
    "drift",
]


class Side(Closed, frozen=True, kw_only=True):
    """Figures per success are over the conversations whose outcome is known."""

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
    verdict: Verdict
    unclear_because: Doubt | None = None
    judged_by: Literal["money", "tokens"]
    has_outcomes: bool  # without them, the saving is per conversation and not per success
    saving_percent: float | None = None
    saving_interval: Interval | None = None
    success_points: float | None = None
    success_interval: Interval | None = None
    margin_points: float
    conversations_needed: int | None = None  # in all, over both sides
    tasks_needed: int | None = None  # where more conversations of the same tasks cannot settle it
    fails_more: bool = False  # more of the later side's conversations have a call that failed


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
    changes: list[Change]
    warnings: list[str]
    next_command: str = ""
    next_purpose: str = ""  # the words that go before it
