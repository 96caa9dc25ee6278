"""What a journal holds."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from urusilla_core.base.files import Closed
from urusilla_core.chat import Message, ToolCall
from urusilla_core.chat.wire import ProtocolName
from urusilla_core.study.bounds import Spend
from urusilla_core.study.plan import Terms

JOURNAL_FORMAT = "urusilla-lab-journal/3"

Basis = Literal["interactive-approval", "standing-policy"]
Outcome = Literal[
    "reply",
    "rejected",  # a 4xx about this one request
    "throttled",  # a rate limit
    "blocked",  # a wrong key, an unknown model: no request could succeed
    "unreached",
    "timeout",
    "reset",
    "server-error",
    "unreadable",
    "lost",  # we stopped with the call in flight
]
Reading = Literal["broke-format", "changed-facts", "not-judged", "faithful"]  # the worst first
StopCause = Literal["less-successful", "dearer", "harm-is-seen", "decided", "finished"]
FREE = frozenset({"rejected", "throttled", "blocked", "unreached"})
STOPS_THE_RUN = frozenset({"blocked", "unreached"})
RETRYABLE = frozenset({"throttled", "timeout", "reset", "server-error", "unreadable", "lost"})


class Approval(Closed, frozen=True):
    code: str
    basis: Basis
    receipt_sha256: str


class ClientRecord(Closed, frozen=True, omit_defaults=True):
    """What one arm's client put on the wire when it was probed."""

    receiver: int
    arm: str
    adapter: str
    client: str
    operators_own: bool
    protocol: ProtocolName
    path: str
    settings: dict[str, Any]
    is_sender: bool = False


class Amount(Closed, frozen=True):
    calls: int
    tokens: int
    cost: Decimal | None  # None without prices

    @classmethod
    def of(cls, spend: Spend, *, priced: bool) -> "Amount":
        return cls(spend.calls, spend.tokens, spend.cost if priced else None)

    def against_ceilings(self) -> Spend:
        """An unknown cost meets no money ceiling, since one is refused without prices."""
        return Spend(self.calls, self.tokens, self.cost or Decimal(0))


class Revision(Closed, frozen=True):
    """One state of a study that was run, whichever adapters ran it."""

    id: str  # how its run folders' names begin
    started_at: str
    changes: tuple[str, ...]  # since the revision before it
    candidates: tuple[str, ...]  # a digest of each, which renaming does not change
    adds_data: bool  # tasks, repetitions or a new seed
    complete: bool


class Start(Closed, frozen=True, tag="start"):
    """Opens the run, and again each time that it is resumed."""

    format: str
    run_id: str
    plan_sha256: str
    stored_terms: dict[str, Any] = msgspec.field(name="terms")  # as the plan's file had them
    approval: Approval
    versions: dict[str, str]
    clients: Annotated[tuple[ClientRecord, ...], Meta(min_length=1)]
    concurrency: int
    earlier_commitments: Amount | None
    torn_bytes: int
    missing_entries: int
    session: str | None = None  # under which a shared ceiling books its calls; else `run_id`
    revisions: tuple[Revision, ...] = ()

    def __post_init__(self) -> None:
        msgspec.convert(self.stored_terms, Terms)

    @property
    def is_of_an_earlier_release(self) -> bool:
        """Whose rules may have given other figures than today's do."""
        return self.format != JOURNAL_FORMAT

    @property
    def terms(self) -> Terms:
        return msgspec.convert(self.stored_terms, Terms)


class Call(Closed, frozen=True, tag="call"):
    """A reservation, on disk before its request leaves."""

    job: str
    step: int
    receiver: int
    request_sha256: str
    reserved_tokens: int
    reserved_cost: Decimal | None  # None without prices
    estimate: dict[str, int] | None  # o200k_base's count of each part of the prompt


class Settled(Closed, frozen=True, tag="settled"):
    """What came of the call with the sequence number `call`."""

    call: int
    outcome: Outcome
    protocol: ProtocolName | None = None
    status: int | None = None
    text: str | None = None
    tool_calls: tuple[str, ...] = ()  # their names, which is all that earlier journals hold
    finish_reason: str | None = None
    usage: Any = None
    served_model: str | None = None
    latency_ms: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    error: str | None = None
    only_reasoning: bool = False  # all that it wrote is in a reasoning field
    actions: tuple[ToolCall, ...] = ()  # its tool calls, whole

    def message(self) -> Message:
        return Message("assistant", self.text, tool_calls=self.actions)


def lost(call: int) -> Settled:
    return Settled(call, "lost", error="the run stopped with it in flight")


class Origin(Closed, frozen=True):
    """Where a request was really sent from."""

    run: str  # the folder's name
    session: str
    entry: str  # the digest of its `call` entry
    at: str
    settled_at: str


class Reused(Closed, frozen=True, tag="reused"):
    """A request of another revision and what came of it, in one entry so that both last."""

    call: Call
    settled: Settled
    origin: Origin
    excused: bool


class Excused(Closed, frozen=True, tag="excused"):
    """These calls failed through the provider's trouble, and use up no try of their trials."""

    calls: tuple[int, ...]


class ReadBack(Closed, frozen=True, tag="read-back"):
    """How a trial's sender did in each message. Stored, as a format's reader may change or go."""

    job: str
    readings: tuple[Reading, ...]


class Look(Closed, frozen=True, tag="look"):
    """What a study that may stop early made of its results so far."""

    number: int
    counted: tuple[int, int]  # the candidates and the revisions that its error rate is shared among
    stopped: dict[str, StopCause]  # the arms that run no further


class Stop(Closed, frozen=True, tag="stop"):
    reason: str


class Finish(Closed, frozen=True, tag="finish"):
    clients_closed: bool


Event = Start | Call | Settled | Reused | Excused | ReadBack | Look | Stop | Finish


class Stamp(Closed, frozen=True):
    """An entry's place in the chain."""

    seq: int
    at: str
    digest: str


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
