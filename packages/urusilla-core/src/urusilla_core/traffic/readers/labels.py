"""What a record of any kind may say about its conversation: which it is, and how it ended."""

import math
from typing import Any

from urusilla_core.traffic.calls import LoggedCall
from urusilla_core.traffic.readers.base import Record

_TRUTHS = {"true": True, "false": False}


def label(call: LoggedCall, record: Record) -> None:
    """What the call's own record has already said stands."""
    if (name := conversation_of(record)) is not None and not isinstance(call.conversation, str):
        call.conversation = name
    call.task_id = call.task_id or task_of(record)
    call.side = call.side or _name(record.get("side"))
    if call.success is None:
        call.success = success_of(record)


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
