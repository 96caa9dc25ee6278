"""One logged model call, in the same shape whichever program logged it."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.chat import Body, Request, Response, shapes
from urusilla_core.chat.profiles import model_family

UNNAMED = "(unnamed)"
_USUAL_DELAY_S = 0.5
_TIME = re.compile(r"\d(?:\d{3}-\d\d-\d\d|\d?:\d\d[:.\d]*|\d{9}[.\d]*)")
_TEAM_SUFFIX = re.compile(r"(_[0-9a-f-]{36})?/.*", re.DOTALL)


class Rollout(NamedTuple):
    """Conversations were given their sides by chance only within one of these."""

    policy: str  # a digest of its settings
    share: float


class Outline(NamedTuple):
    """All that a recording without text says of a call's messages."""

    opening: int = 0  # a short checksum of the first
    turns: int = 0
    prompt_tokens: int = 0  # estimated, where the provider gave no usage
    reply_tokens: int | None = None


@dataclass(slots=True)
class Handling:
    """What only our own hook can tell of a call."""

    account: str | None = None  # a few bits of its key's digest, since each has its own cache
    seconds: float | None = None  # until its reply began
    in_use: dict[str, str] = field(default_factory=dict)  # the keys that need no study
    refused: str | None = None  # why it was sent without some change of its policy
    recording: str | None = (
        None  # an id of the `record` block, which tells two runs of an app apart
    )


@dataclass(slots=True)
class LoggedCall:
    request: Request
    response: Response = field(default_factory=Response)
    agent: str = UNNAMED
    framework: str | None = None
    at: float | None = None  # seconds since 1970
    key: object = None  # what tells it from another call with the same content
    conversation: object = None  # the same for all its calls, where the log says which they are
    # By a message's index, the name of the policy that changed it.
    rewritten: dict[int, str] = field(default_factory=dict)
    original: Request | None = None  # as it was before a policy, if one changed it
    has_other_text: bool = False  # than that original; cache marks and the order of tools are none
    needs_study: bool | None = None  # whether the policy that changed it does, if the log says
    may_be_rewritten: bool = False  # only our own recordings can show a policy
    task_id: str | None = None
    side: str | None = None  # of a rollout
    rollout: Rollout | None = None
    success: bool | None = None  # of its whole conversation
    endpoint: str | None = None
    reply_id: str | None = None
    failure: str | None = None  # why it got no reply
    handling: Handling = field(default_factory=Handling)
    outline: Outline | None = None  # in place of its text

    @property
    def model(self) -> str | None:
        return as_name(self.request.model or self.response.model)

    @property
    def served_model(self) -> str:
        """The one that is billed. With Azure, the request names only a deployment."""
        return as_name(self.response.model or self.request.model) or UNNAMED

    @property
    def replied_at(self) -> float:
        """When its reply began, from which time other calls can read what it cached."""
        seconds = self.handling.seconds
        return self.at + (_USUAL_DELAY_S if seconds is None else seconds) if self.at else 0

    def is_of(self, model: str) -> bool:
        """By the name in its request or its reply, in full or as `model_family` has it."""
        names = (name.lower() for name in (self.model, self.served_model) if name)
        return any(
            model.lower() in (name, name.rpartition("/")[2], model_family(name)) for name in names
        )


def logged_call(
    request: Body, response: Any = None, *, agent: Any = None, at: Any = None, key: Any = None
) -> LoggedCall:
    """From the bodies of any API. Raises what `chat.shapes` does."""
    created = (
        response.get("created", response.get("created_at")) if isinstance(response, dict) else None
    )
    return LoggedCall(
        shapes.read_request(request),
        shapes.read_response(response),
        as_name(agent) or UNNAMED,
        at=as_time(at or created),
        key=key and str(key),
    )


def as_name(value: Any) -> str | None:
    if not isinstance(value, str):
        return None
    return canonical.one_line(canonical.clip(canonical.as_unicode(value), 128))


def autogen_agent_name(agent_id: Any) -> str | None:
    return _TEAM_SUFFIX.sub("", agent_id) if isinstance(agent_id, str) else None


def without_times(text: str) -> str:
    """So that a message is still the same when an app is run again."""
    return _TIME.sub("", text)


def as_time(value: Any) -> float | None:
    """From ISO 8601, or from seconds, milli-, micro- or nanoseconds since 1970."""
    try:
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        try:
            moment = datetime.fromisoformat(value)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except (TypeError, ValueError, OverflowError):
            return None
    return next((t for unit in (1, 1e3, 1e6, 1e9) if 1e9 < (t := seconds / unit) < 1e10), None)


def with_cost(call: LoggedCall, *amounts: Any) -> LoggedCall:
    """With the first cost that a log states beside it. A gateway writes 0 where it has no price."""
    for amount in amounts:
        with contextlib.suppress(InvalidOperation):
            if 0 < (cost := Decimal(str(amount))) < 10**9:
                usage = call.response.usage
                call.response = replace(
                    call.response, usage=replace(usage, cost=usage.cost or cost)
                )
                break
    return call


def days_of(times: Iterable[float | None]) -> tuple[str, str] | None:
    """The first and the last, in UTC."""
    if not (known := [at for at in times if at]):
        return None
    first, last = (
        datetime.fromtimestamp(at, UTC).date().isoformat() for at in (min(known), max(known))
    )
    return first, last
