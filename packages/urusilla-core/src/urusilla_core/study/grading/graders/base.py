"""What a grader is: it judges a reply against what a task expects, and says what that means."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from random import Random
from typing import Any, NamedTuple

from urusilla_core.chat import Body, Message, Request
from urusilla_core.formats.base import ReplyShape
from urusilla_core.runtime.policy import payloads
from urusilla_core.study.grading.answers import Score, Scorer
from urusilla_core.study.grading.criteria import AnswerKey, Scoring
from urusilla_core.study.tasks.task import Turn


class Wording(NamedTuple):
    """How a report speaks of a trial that passed."""

    unit: str = "safely completed task"
    rate: str = "success rate"
    succeeds: str = "succeeds"
    succeeded: str = "succeeded"
    unsafe: str = "gave a forbidden answer or tried to call a tool"


AGREEMENT = Wording("reply that agrees with the log", "agreement with the log", "agrees", "agreed")


class Question(NamedTuple):
    """What one turn asked for."""

    key: AnswerKey
    schema: str
    shape: ReplyShape
    message: str  # as it was sent


class Grader:
    """Judges answers by value. It grades every study whose tasks are not an app's own calls."""

    name = "answers"  # as a result's `scored_by` gives it
    wording = Wording()
    meaning = ""  # what success means, where a reader could take it for more
    replays_calls = False  # its tasks are logged calls, which each arm rewrites in place
    sends_whole_call = False  # exactly as logged, with its tools; and several of a conversation
    adds_contract = True  # a line that says what shape to reply in
    measures_agreement = False  # with a logged reply, which may itself be wrong
    mismatches: Mapping[str, str] = {}  # words for each `Score.mismatch`, if it sorts them

    def grade(self, reply: Message, question: Question, scorer: Scorer) -> Score:
        """`reply` has some text or a tool call, and calls no tool that was not offered."""
        if reply.tool_calls:
            return Score("wrong", f"it called {reply.tool_calls[0].name} in place of an answer")
        return scorer.score(reply.text, *question)

    def check(self, turn: Turn, rules: Scoring) -> None:
        """Raises ValueError if no reply to this turn could be graded."""
        if turn.expected.keys() <= set(rules.ignore_fields):
            raise ValueError("`ignore_fields` leaves nothing to score; keep at least one field")

    def known_words(self, turn: Turn) -> str:
        """What `grade` must know of the unchanged request. The plan keeps it in the turn's key."""
        return ""

    def group(self, key: AnswerKey) -> str:
        """The row that a task is counted in, where the grader sorts its mismatches."""
        raise NotImplementedError

    def describe(self, expected: Body) -> str:
        """An expected answer, or one from `as_expected`, as a reader is shown it."""
        raise NotImplementedError

    def as_expected(self, reply: Message) -> Body:
        """What a task would expect if this were its logged reply."""
        raise NotImplementedError


class LogGrader(Grader, ABC):
    """A grader that also makes its tasks, from logged calls."""

    method: str
    introduction: str  # what `init` says of it
    replays_calls = True
    adds_contract = False
    asks_question = False  # each task adds an `instruction`, with a contract for its answer

    def why_unusable(self, request: Request, reply: Message | None, has_data: bool) -> str | None:
        """Why a call cannot be a task, worded to follow "12 call(s) that"."""
        if reply and reply.tool_calls:
            return "were answered by a tool call"
        if not has_data:
            return "hold no JSON or Python data"
        if not payloads.is_searched(request.messages, -1):
            return "end in the agent's own words"
        return None

    @abstractmethod
    def task_fields(self, request: Request, reply: Message | None, rng: Random) -> Body | None:
        """A task's `expected`, and what goes with it. None if the call gives nothing to ask."""

    @abstractmethod
    def settings(self, rows: list[Body]) -> "StudyLines":
        """What study.toml needs for these tasks."""


class StudyLines(NamedTuple):
    top: list[str]
    scoring: list[str]
    notes: list[str]  # for `init` to print


def last_payload(request: Request) -> tuple[Any, str] | None:
    """Its value, and all the text that follows it."""
    later = ""
    for index in reversed(range(len(request.messages))):
        text, found = payloads.find(request.messages[index].text)
        if found and payloads.is_searched(request.messages, index):
            return found[-1].value, text[found[-1].end :] + later
        later = f"\n{text}{later}"
    return None
