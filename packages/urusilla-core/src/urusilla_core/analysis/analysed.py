"""A run with all that follows from it, which is what reports and records are made from."""

from dataclasses import dataclass
from typing import Any

import msgspec

from urusilla_core.analysis.result import Result
from urusilla_core.analysis.staging import build_result
from urusilla_core.conversation.course import Course, survey
from urusilla_core.journal.folder import Run


@dataclass(frozen=True, repr=False)  # asyncio reprs a task's result, and this one is huge
class Analysed:
    run: Run
    course: Course
    result: Result

    def document(self) -> dict[str, Any]:
        """The result as plain JSON data."""
        document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self.result))
        return document


def analysed(run: Run) -> Analysed:
    course = survey(run.plan, run.book)
    return Analysed(run, course, build_result(run, course))
