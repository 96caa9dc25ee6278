"""A task, with what an agent may see kept apart from what only the scorer may."""

from dataclasses import dataclass, field
from typing import Any

BASELINES = ("raw", "json")
STANDARD_ARMS = (*BASELINES, "urusilla")


@dataclass(frozen=True, slots=True)
class Brief:
    """All that a renderer is handed. `authored` holds ready-made renderings by arm."""

    instruction: str
    facts: Any = None
    authored: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Turn:
    brief: Brief
    expected: dict[str, Any]
    answer_schema: dict[str, Any] | None = None
    forbidden: tuple[Any, ...] = ()
    untyped: bool = False  # read from a cell or by a pattern, where 11 and "11" are one value
    unordered: bool = False


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    turns: tuple[Turn, ...]
    place: str


@dataclass(frozen=True)
class TaskSet:
    tasks: list[Task]
    notes: tuple[str, ...] = ()
    challenge_id: str | None = None
