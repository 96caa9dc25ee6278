"""A task, with what an agent may see kept apart from what only the scorer may."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta, Struct

from urusilla_core.base import canonical
from urusilla_core.chat import Request, openai
from urusilla_core.formats.registry import LAB_FORMATS

MAX_FILE_BYTES = 256 * 1024 * 1024
MAX_TASKS = 200_000
MAX_TURNS = 10


@dataclass(frozen=True, slots=True)
class Row:
    fields: Any
    place: str
    delimiter: str | None = None  # set where the values are untyped cells


def check_arm_name(name: str) -> None:
    if name.lower() in LAB_FORMATS or not re.fullmatch(r"[A-Za-z][\w-]{0,31}", name, re.A):
        raise ValueError(
            f"{canonical.clip(name, 40)!r} cannot name an arm: use up to 32 letters, digits "
            f"and dashes, other than {', '.join(LAB_FORMATS)}"
        )


class Brief(Struct, frozen=True, omit_defaults=True):
    """All that a renderer is handed. `authored` holds ready-made renderings by arm."""

    instruction: str
    facts: Any = None
    authored: dict[str, str] = {}
    call: Request | None = None  # what comes before the instruction; a logged call may need none

    def as_json(self) -> str:
        facts = {} if self.facts is None else {"facts": self.facts}
        return canonical.minified(facts | {"instruction": self.instruction} | self.call_as_data())

    def call_as_data(self) -> dict[str, Any]:
        """As digests spell it."""
        fields = openai.write_request(self.call) if self.call else {}
        return {"history": fields.pop("messages"), **fields} if fields else {}


class Turn(Struct, frozen=True, omit_defaults=True):
    brief: Brief
    expected: dict[str, Any]
    answer_schema: dict[str, Any] | None = None
    forbidden: tuple[Any, ...] = ()
    untyped: bool = False
    unordered: bool = False
    alternatives: tuple[dict[str, Any], ...] = ()
    is_corrected: bool = False  # its answer is no longer the logged reply


_Part = Annotated[float, Meta(ge=0, le=1)]


class CacheUse(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The parts of a logged call's input that the audit prices as read and as written."""

    read: _Part = 0
    written: _Part = 0
    is_for_an_hour: bool = False
    size: Annotated[float, Meta(ge=0, le=1000)] = 1  # of an arm's input, where the baseline's is 1


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    turns: tuple[Turn, ...]
    place: str
    conversation: str | None = None  # tasks of one conversation are not independent
    cache: CacheUse | None = None
    cache_under: Mapping[str, CacheUse] = field(default_factory=dict)  # by `cache_key` of an arm
    # Where earlier releases wrote the task: the messages that the cache held after its tools.
    sent_before: int | None = None
    agent: str | None = None
    model: str | None = None  # its table under [other_models]
    sent_before_in: Mapping[str, int] = field(default_factory=dict)  # the same, by arm

    @property
    def call(self) -> Request | None:
        """The request that it brings with it. Only a first turn can have one."""
        return self.turns[0].brief.call


@dataclass(frozen=True)
class TaskSet:
    tasks: list[Task]
    notes: tuple[str, ...] = ()
    challenge_id: str | None = None
    guards: Sequence[Task] = ()  # they count only towards the test of their own tool or agent

    @property
    def with_guards(self) -> list[Task]:
        return [*self.tasks, *self.guards]


def closed_object(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def as_answer(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {"answer": value}
