"""What each kind of log has to provide, and what is read alike from all: labels and copies."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from urusilla_core.runtime.calls import LoggedCall, Rollout

Record = dict[str, Any]


class Skip(NamedTuple):
    reason: str


FAILED = Skip("a call that failed")
Found = Iterator[LoggedCall | Skip]


class Reader(ABC):
    name: str
    framework: str | None = None
    lacks: tuple[str, ...] = ()
    has_unique_keys = False  # two of its calls with one key and the same content are one call
    has_digests = False  # a key stands for all that was said before its call
    unanswered = 0  # conversations that end in a message to which the log has no reply

    @abstractmethod
    def claims(self, record: Record) -> bool: ...

    @abstractmethod
    def read(self, record: Record) -> Found:
        """A generator. On a record of the wrong shape it may raise what such access raises."""

    def end_of_file(self) -> Found:
        return iter(())

    def end_of_logs(self) -> Found:
        return iter(())


_TRUTHS = {"true": True, "false": False}


def label(call: LoggedCall, record: Record) -> None:
    """What the call's own record has already said stands."""
    if (name := conversation_of(record)) is not None and not isinstance(call.conversation, str):
        call.conversation = name
    call.task_id = call.task_id or task_of(record)
    call.side = call.side or _name(record.get("side"))
    call.rollout = call.rollout or rollout_of(record)
    if call.success is None:
        call.success = success_of(record)


def rollout_of(record: Record) -> Rollout | None:
    share, policy = record.get("share"), record.get("policy")
    return Rollout(_name(policy) or "", share) if isinstance(share, int | float) else None


def task_of(record: Record) -> str | None:
    return _name(record.get("task_id"))


def conversation_of(record: Record) -> str | None:
    return _name(record.get("conversation", record.get("conversation_id")))


def success_of(record: Record) -> bool | None:
    """A reward counts from 1 up: part of a task is not the task."""
    value = record.get("reward") if record.get("success") is None else record["success"]
    try:
        return None if math.isnan(number := float(value)) else number >= 1  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return _TRUTHS.get(str(value).lower())


def _name(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():  # as pandas writes a column with gaps
        value = int(value)
    return str(value) if type(value) in (str, int) and value != "" else None


class Copies:
    """Without an id of its own, a call that one file holds twice was made twice."""

    def __init__(self, files: int) -> None:
        self._has_several_files = files > 1
        self._read: Counter[int] = Counter()
        self._in_this_file: Counter[int] = Counter()

    def start_file(self) -> None:
        self._in_this_file = Counter()

    def is_copy(self, call: LoggedCall, reader: Reader) -> bool:
        has_unique_key = reader.has_unique_keys
        if not (has_unique_key and call.key) and not self._has_several_files:
            return False
        asked = call.request.messages[-1:] if reader.has_digests else call.request.messages
        said = [*asked, *filter(None, [call.response.message])]
        texts = [(each.text, *[c.arguments for c in each.tool_calls]) for each in said]
        mark = hash((call.key, call.at, call.agent, call.response.usage, *texts))
        self._in_this_file[mark] = (
            1 if has_unique_key and call.key else self._in_this_file[mark] + 1
        )
        if self._in_this_file[mark] <= self._read[mark]:
            return True
        self._read[mark] += 1
        return False
