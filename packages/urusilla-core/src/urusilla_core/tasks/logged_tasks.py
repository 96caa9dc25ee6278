"""The tasks of a study of traffic, as `init --from` writes them and a user corrects them."""

from typing import Any

from urusilla_core import canonical
from urusilla_core.errors import InputError
from urusilla_core.tasks.chats import chat_messages
from urusilla_core.tasks.task import Brief, Row, Task, TaskSet, Turn, as_answer

_FIELDS = (
    "id",
    "messages",
    "instruction",
    "expected",
    "logged_reply",
    "answer_schema",
    "forbidden",
)


def logged_tasks(rows: list[Row], *, with_questions: bool) -> TaskSet:
    tasks: dict[str, Task] = {}
    for number, row in enumerate(rows, 1):
        try:
            turn = _turn(row.fields, with_questions=with_questions)
        except ValueError as error:
            raise InputError(f"{row.place}: {error}.") from None
        name = str(row.fields.get("id", f"t{number}"))
        if earlier := tasks.get(name):
            raise InputError(f"{row.place}: the id {name!r} is also at {earlier.place}.")
        tasks[name] = Task(name, (turn,), row.place)
    return TaskSet(list(tasks.values()))


def _turn(fields: Any, *, with_questions: bool) -> Turn:
    needed = ["messages", "expected", *["instruction"] * with_questions]
    if not (isinstance(fields, dict) and all(name in fields for name in needed)):
        raise ValueError(f"with [traffic], a task needs {' and '.join(f'`{n}`' for n in needed)}")
    if unknown := [name for name in fields if name not in _FIELDS]:
        raise ValueError(f"{canonical.clip(unknown[0], 40)!r} is none of {', '.join(_FIELDS)}")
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
        Brief(instruction, history=chat_messages(fields["messages"])),
        expected,
        schema,
        tuple(forbidden if isinstance(forbidden, list) else [forbidden]),
        is_corrected=not canonical.same(as_answer(fields.get("logged_reply", expected)), expected),
    )
