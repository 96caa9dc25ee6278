"""What a grader is: it judges a reply against what a task expects, and says what that means."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from random import Random
from typing import Annotated, Any, NamedTuple

import msgspec

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.chat import Body, Message, Request, openai, shapes
from urusilla_core.chat.types import is_function
from urusilla_core.chat.wire import MISSHAPEN
from urusilla_core.formats.base import ReplyShape
from urusilla_core.runtime.policy import payloads
from urusilla_core.study.grading.answers import Score, Scorer
from urusilla_core.study.grading.criteria import AnswerKey, Scoring
from urusilla_core.study.tasks.task import Brief, CacheUse, Row, Task, TaskSet, Turn, as_answer

NO_TOOL = "(no tool)"
CALL_SETTINGS = ("tool_choice", "parallel_tool_calls", "response_format")
_FIELDS = (
    *("id", "conversation", "messages", "expected", "logged_reply", "forbidden", "tools"),
    *("cache", "cache_under", "sent_before", "sent_before_in", "agent", "model", "next_calls"),
)
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Origin(msgspec.Struct):
    """What a task's row says of its logged call, beside the request and the reply."""

    sent_before: _Count | None = None
    agent: str | None = None
    model: str | None = None
    sent_before_in: dict[str, _Count] = {}
    cache: CacheUse | None = None
    cache_under: dict[str, CacheUse] = {}


class Wording(NamedTuple):
    """How a report speaks of a task, and of a trial that passed."""

    unit: str = "safely completed task"
    units: str = "safely completed tasks"
    short_units: str = "safe tasks"  # after "per million", in a heading
    rate: str = "success rate"
    succeeds: str = "succeeds"
    succeeded: str = "succeeded"
    unsafe: str = "gave a forbidden answer or tried to call a tool"
    tasks: str = "tasks"
    sample: str = "the first task"  # the one that preflight shows
    no_system: str = "No system message was sent."


LOGGED = Wording(
    tasks="calls", sample="one task", no_system="Each task was sent with its own, as logged."
)
AGREEMENT = LOGGED._replace(
    unit="reply that agrees with the log",
    units="replies that agree",
    short_units="that agree",
    rate="agreement with the log",
    succeeds="agrees",
    succeeded="agreed",
)


class Question(NamedTuple):
    """What one turn asked for."""

    key: AnswerKey
    schema: str
    shape: ReplyShape
    message: str  # as it was sent
    logged: Callable[[], Request] = Request  # the whole call, as the app made it


class Grader:
    """Judges answers by value. It grades every study whose tasks are not an app's own calls."""

    name = "answers"  # as a result's `scored_by` gives it
    wording = Wording()
    meaning = ""  # what success means, where a reader could take it for more
    system = "Answer each message from the facts given so far. You have no tools; take no action."
    replays_calls = False  # its tasks are logged calls, which each arm rewrites in place
    sends_whole_call = False  # exactly as logged, with its tools; and several of a conversation
    measures_agreement = False  # with a logged reply, which may itself be wrong
    mismatches: Mapping[str, str] = {}  # words for each `Score.mismatch`, if it sorts them

    def grade(self, reply: Message, question: Question, scorer: Scorer) -> Score:
        """`reply` has some text or a tool call, and calls no tool that was not offered."""
        if reply.tool_calls:
            return Score("wrong", f"it called {reply.tool_calls[0].name} in place of an answer")
        return scorer.score(
            reply.text, question.key, question.schema, question.shape, question.message
        )

    def reply_shape(self, wanted: ReplyShape) -> ReplyShape:
        """The shape that an arm is told to reply in. "bare" adds no contract."""
        return wanted

    def opening_teaching(self, teaching: str) -> str:
        """What of an arm's teaching goes before a task's first prompt."""
        return teaching

    def check(self, turn: Turn, rules: Scoring) -> None:
        """Raises ValueError if no reply to this turn could be graded."""
        if turn.expected.keys() <= set(rules.ignore_fields):
            raise ValueError("`ignore_fields` leaves nothing to score; keep at least one field")

    def known_texts(self, turn: Turn) -> list[str] | None:
        """Where a reply may take codes and amounts from. None if `grade` looks for no new ones."""
        return None

    def has_prose(self, expected: Body) -> bool:
        """Whether an answer holds words that `grade` does not compare."""
        return False

    def tools_called(self, expected: Body) -> list[str]:
        return []

    def group(self, key: AnswerKey) -> str:
        """The row that a task is counted in, where the grader sorts its mismatches."""
        return " + ".join(self.tools_called(key.expected)) or NO_TOOL

    def spelled(self, expected: Body) -> str:
        """An expected answer, or one from `as_expected`, in full."""
        raise NotImplementedError

    def describe(self, expected: Body) -> str:
        """The same, as a reader is shown it."""
        raise NotImplementedError

    def as_expected(self, reply: Message) -> Body:
        """What a task would expect if this were its logged reply."""
        raise NotImplementedError

    def to_compare(self, reply: Message, expected: Body) -> Body:
        """The same, with whatever further parts `expected` has."""
        return self.as_expected(reply)


class LogGrader(Grader, ABC):
    """A grader that also makes its tasks, from logged calls."""

    method: str
    introduction: str  # what `init` says of it
    wording = LOGGED
    replays_calls = True
    system = ""
    needed_fields: tuple[str, ...] = ("messages", "expected")  # of a task's row
    own_fields: tuple[str, ...] = ("instruction", "answer_schema")
    source = "conversation"  # what gives one task

    def reply_shape(self, wanted: ReplyShape) -> ReplyShape:
        return "bare"

    def opening_teaching(self, teaching: str) -> str:
        """None: it stands where an app would send it, before the first payload."""
        return ""

    def call_fields(self, request: Request) -> Body:
        """The fields of a task's row that hold its request."""
        return openai.write_request(request.plain())

    def tasks(self, rows: list[Row]) -> TaskSet:
        """From the rows that `init --from` wrote, and a user may have corrected."""
        tasks: dict[str, Task] = {}
        for number, row in enumerate(rows, 1):
            try:
                turn = self._turn(row.fields)
            except ValueError as error:
                raise InputError(f"{row.place}: {error}.") from None
            name = str(row.fields.get("id", f"t{number}"))
            if earlier := tasks.get(name):
                raise InputError(f"{row.place}: the id {name!r} is also at {earlier.place}.")
            conversation = row.fields.get("conversation")
            label = None if conversation is None else str(conversation)
            try:
                origin = msgspec.convert(row.fields, _Origin)
            except msgspec.ValidationError as error:
                raise InputError(f"{row.place}: {error}.") from None
            tasks[name] = Task(name, (turn,), row.place, label, **msgspec.structs.asdict(origin))
        return TaskSet(list(tasks.values()))

    def _turn(self, fields: Any) -> Turn:
        if not (isinstance(fields, dict) and all(name in fields for name in self.needed_fields)):
            needed = " and ".join(f"`{name}`" for name in self.needed_fields)
            raise ValueError(f"with [traffic], a task needs {needed}")
        known = (*_FIELDS, *self.own_fields)
        if unknown := [name for name in fields if name not in known]:
            raise ValueError(f"{canonical.clip(unknown[0], 40)!r} is none of {', '.join(known)}")
        instruction, schema = fields.get("instruction", ""), fields.get("answer_schema")
        is_typed = isinstance(instruction, str) and isinstance(schema, dict | None)
        if not (canonical.is_json(fields) and is_typed):
            raise ValueError(
                "it must be plain JSON, with text as `instruction` and an object as `answer_schema`"
            )
        expected, forbidden = as_answer(fields["expected"]), fields.get("forbidden", [])
        logged = as_answer(fields.get("logged_reply", expected))
        return Turn(
            Brief(instruction, call=self._request(fields)),
            expected,
            schema,
            tuple(forbidden if isinstance(forbidden, list) else [forbidden]),
            is_corrected=not canonical.same(logged, expected),
        )

    def _kept(self, message: Message) -> Message:
        return message.plain()

    def _request(self, fields: Body) -> Request:
        messages = [self._kept(message) for message in shapes.read_messages(fields["messages"])]
        try:
            rest = {name: fields[name] for name in ("tools", *CALL_SETTINGS) if name in fields}
            request = openai.request_with(messages, rest)
        except MISSHAPEN:
            raise ValueError("`tools` must be a list of tool definitions") from None
        if not all(map(is_function, request.tools)):
            raise ValueError(
                "each of its `tools` must be a function with a name. A study never offers a tool "
                "that the provider itself could run"
            )
        return request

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
