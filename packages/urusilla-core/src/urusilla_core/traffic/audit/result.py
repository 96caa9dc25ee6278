"""The shape of `audit --json`. None is unknown, or does not apply."""

from typing import Any, Literal

import msgspec

from urusilla_core.base.files import Closed
from urusilla_core.base.intervals import Interval
from urusilla_core.chat.billing import Prices
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.traffic.price_list import PricedBy
from urusilla_core.traffic.readers import Source

AUDIT_FORMAT = "urusilla-lab-audit/1"
PARTS = ("system", "tools", "history", "payloads", "prose", "replies")
MORE_PARTS = (
    "reasoning",
    "not_logged",
    "fees",
)  # of the bill alone: the log holds no text of theirs
# Why a bill is only a lower bound.
Gap = Literal[
    "no-price", "no-output", "unanswered", "media", "fee", "definitions", "system-prompts"
]
MissCause = Literal["no-marks", "system-only", "changed-prefix", "expired", "unknown"]


class FormatSaving(Closed, frozen=True):
    input_saving_percent: float  # with teaching and resending; negative where it costs more
    input_tokens_saved: int
    payloads_carried_percent: float | None
    input_saving_interval: Interval | None  # 95%; None where every payload was measured


class PolicySaving(Closed, frozen=True):
    settings: dict[str, Any]
    leaves_out: list[str]
    input_saving_percent: float
    input_saving_interval: Interval | None
    input_tokens_saved: int
    input_cost_saving_percent: float  # at the given prices, or else with cached tokens at a tenth
    cost_saved: float | None
    calls_losing_a_value: int | None  # whose logged tool call used a text that is no longer sent
    needs_study: bool
    is_yours: bool  # given with `--policy`
    bill_saving_percent: float | None  # of all that has a price, output too
    cost_saved_after_shipping: float | None  # beyond what the advice to `ship` saves
    bill_saving_percent_at_worst: float | None = None  # of `cache`, if three reads in ten miss

    def as_policy(self) -> PolicySettings:
        return msgspec.convert(self.settings, PolicySettings)


class Advice(Closed, frozen=True):
    """Each is the name of one of the audit's `policies`."""

    ship: str | None  # the model reads the same text
    test: str | None
    avoid: str | None
    if_nobody_waits: str | None = None  # the same text and model, answered later


class ModelAudit(Closed, frozen=True):
    calls: int
    cost: float | None
    priced_by: PricedBy | None  # for most of its calls; None if any has no price


class SmallerModel(Closed, frozen=True):
    name: str
    cost_saved: float  # at most: if it needs no more tokens and no more calls
    cost_saved_after_shipping: float  # likewise, beyond what the advice to `ship` saves


class Applied(Closed, frozen=True):
    """What a format or policy that the app already applies has saved, against its own originals."""

    formats: list[str]
    calls: int
    input_tokens_saved: int
    input_saving_percent: float
    input_cost_saving_percent: float
    cost_saved: float | None
    is_a_rollout: bool  # some conversations had it, and some did not


class Cost(Closed, frozen=True):
    """From the provider's counts where the log has them. The split by part is always ours."""

    total: float | None  # None unless every call has a price
    per_conversation: float | None
    known: float  # of the calls that have one, which is what the parts add up to
    without_cache: float
    by_part: dict[str, float | None]
    calls_counted_by_us: int
    calls_with_projected_cache: int
    calls_without_output: int  # with neither a reply nor its count: only their input is priced


class Day(Closed, frozen=True):
    calls: int
    tokens: int  # input and output
    cost: float | None  # None unless each of its calls has a price


class AgentAudit(Closed, frozen=True):
    calls: int
    input_tokens: int
    tokens: dict[str, int]
    payload_tokens: int  # new and resent alike
    input_saving_percent: float | None
    conversations: int
    cost: Cost | None
    model: str  # that it calls most
    smaller_model: SmallerModel | None
    is_manager: bool  # it mostly chooses who works next
    message_cost: float | None  # of writing one reply, and of every call that then reads it
    readings: float | None  # how often each reply is read


class ToolAudit(Closed, frozen=True):
    """Tokens are over the whole log, with every resend."""

    definition_tokens: int
    is_defined: bool  # the log holds its definition
    calls: int | None
    result_tokens: int
    definition_cost: float | None
    result_cost: float | None


class Break(Closed, frozen=True):
    """Where calls stop repeating what was sent before. `was` and `now` are from the first such."""

    agent: str
    part: str  # tools, system or history
    calls: int
    cause: str
    was: str
    now: str
    input_cost_percent: float  # the most that it adds, as a share of the input bill
    cost: float | None


class Cache(Closed, frozen=True):
    repeat_percent: float
    cacheable_percent: float  # what is long enough, and has not expired
    reported_percent: float | None
    breaks: list[Break]
    lost: float | None  # by text that was sent before, and not read from a cache
    lost_by_cause: dict[MissCause, float]
    calls_without_times: int  # for which the cache is taken never to expire


class Reread(Closed, frozen=True):
    """Of messages that an earlier call of their conversation was already sent."""

    cost: float | None
    by_author: dict[str, float]  # an agent, a tool or "user"; the dearest first
    input_percent: float  # of the input's tokens


class Loops(Closed, frozen=True):
    """Calls whose newest message is empty, or stands there for the third time."""

    calls: int
    cost: float | None
    idle_calls: int  # whose message is empty, or whose reply is a repeat too
    # Of the commonest.
    agent: str | None
    message: str | None
    framework: str | None


class Reported(Closed, frozen=True):
    """The provider's own counts, over the calls that have them."""

    calls: int
    prompt_tokens: int | None
    completion_tokens: int | None
    cached_tokens: int | None


class Audit(Closed, frozen=True):
    format: str
    calls: int
    conversations: int
    tokenizer: str | None  # None: counted roughly, in word pieces
    input_tokens: int
    tokens: dict[str, int]
    payload_tokens: int
    calls_with_payloads: int
    calls_sampled: int  # of those, the calls whose every payload was measured in every format
    reported: Reported
    prices: Prices | None  # that the user gave for every model
    models: dict[str, ModelAudit]  # the dearest first, as are agents and tools
    cost: Cost | None
    input_cost_percent: dict[str, float]  # by part; without prices, with cached tokens at a tenth
    agents: dict[str, AgentAudit]
    tools: dict[str, ToolAudit]
    never_called: list[str]
    cache: Cache
    reread: Reread
    loops: Loops
    policies: dict[str, PolicySaving]  # the largest saving of money first
    formats: dict[str, FormatSaving]
    heaviest_fields: dict[str, float]  # percent of the payloads' tokens
    applied: Applied | None
    sources: dict[str, Source]
    skipped: list[str]
    warnings: list[str]
    advice: Advice
    logs: list[str]
    days: tuple[str, str] | None  # of the first call and the last, in UTC
    calls_lacking_definitions: int  # although they called a tool
    calls_with_estimated_savings: int  # in conversations too long to rewrite every call of
    calls_without_text: int  # which count in the bill, and in no advice
    refused_changes: int  # calls that went as the app made them, since a change was refused
    at_least_because: dict[Gap, int]  # calls, for each reason why the bill may be higher
    by_day: dict[str, Day]  # in UTC
    next_command: str = ""
    next_purpose: str = ""  # the words that go before it
    next_flags: str | None = None  # by which it chooses what to test, if it sets up a study
