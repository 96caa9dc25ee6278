"""The tasks of a study of traffic, as `init --from` writes them and a user corrects them."""

from typing import Any

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.chat import Body, Request, openai, shapes
from urusilla_core.chat.types import is_function
from urusilla_core.chat.wire import MISSHAPEN
from urusilla_core.study.grading.graders import LogGrader
from urusilla_core.study.tasks.task import Brief, Row, Task, TaskSet, Turn, as_answer

_FIELDS = (
    "id",
    "conversation",
    "messages",
    "expected",
    "logged_reply",
    "forbidden",
    "tools",
    "sent_before",
)
_OF_AN_ANSWER = ("instruction", "answer_schema")
_OF_A_WHOLE_CALL = ("tool_choice", "parallel_tool_calls", "response_format")


def call_fields(request: Request, grader: LogGrader) -> Body:
    """The fields of a task's row that hold its request."""
    if not grader.sends_whole_call:
        return openai.write_request(request.plain())
    fields = openai.write_request(request)
    names = (
        ("messages", "tools", *_OF_A_WHOLE_CALL)
        if request.tools
        else ("messages", "response_format")
    )
    return {name: fields[name] for name in names if fields.get(name) is not None}


def logged_tasks(rows: list[Row], grader: LogGrader) -> TaskSet:
    tasks: dict[str, Task] = {}
    for number, row in enumerate(rows, 1):
        try:
            turn = _turn(row.fields, grader)
        except ValueError as error:
            raise InputError(f"{row.place}: {error}.") from None
        name = str(row.fields.get("id", f"t{number}"))
        if earlier := tasks.get(name):
            raise InputError(f"{row.place}: the id {name!r} is also at {earlier.place}.")
        conversation = row.fields.get("conversation")
        label = None if conversation is None else str(conversation)
        sent_before = row.fields.get("sent_before")
        if sent_before is not None and not (type(sent_before) is int and sent_before >= 0):
            raise InputError(f"{row.place}: `sent_before` must be a number of messages.")
        tasks[name] = Task(name, (turn,), row.place, label, sent_before)
    return TaskSet(list(tasks.values()))


def _turn(fields: Any, grader: LogGrader) -> Turn:
    needed = ["messages", "expected"]
    if grader.asks_question:
        needed.append("instruction")
    if not (isinstance(fields, dict) and all(name in fields for name in needed)):
        raise ValueError(f"with [traffic], a task needs {' and '.join(f'`{n}`' for n in needed)}")
    known = (*_FIELDS, *(_OF_A_WHOLE_CALL if grader.sends_whole_call else _OF_AN_ANSWER))
    if unknown := [name for name in fields if name not in known]:
        raise ValueError(f"{canonical.clip(unknown[0], 40)!r} is none of {', '.join(known)}")
    instruction, schema = fields.get("instruction", ""), fields.get("answer_schema")
    if not (
        canonical.is_json(fields)
        and isinstance(instruction, str)
        and isinstance(schema, dict | None)
    ):
        raise ValueError(
            "it must be plain JSON, with text as `instruction` and an object as `answer_schema`"
        )
    expected, forbidden = as_answer(fields["expected"]), fields.get("forbidden", [])
    return Turn(
        Brief(instruction, call=_request(fields, grader)),
        expected,
        {} if grader.sends_whole_call else schema,  # a whole call has no contract of ours
        tuple(forbidden if isinstance(forbidden, list) else [forbidden]),
        is_corrected=not canonical.same(as_answer(fields.get("logged_reply", expected)), expected),
    )


def _request(fields: Body, grader: LogGrader) -> Request:
    messages = shapes.read_messages(fields["messages"])
    if not grader.sends_whole_call:
        messages = [message.plain() for message in messages]
    try:
        rest = {name: fields[name] for name in ("tools", *_OF_A_WHOLE_CALL) if name in fields}
        request = openai.request_with(messages, rest)
    except MISSHAPEN:
        raise ValueError("`tools` must be a list of tool definitions") from None
    if not all(map(is_function, request.tools)):
        raise ValueError(
            "each of its `tools` must be a function with a name. A study never offers a tool "
            "that the provider itself could run"
        )
    return request
