"""For agents that reply in free text: a generated question about the call's last payload."""

from random import Random

from urusilla_core.chat import Body, Message, Request
from urusilla_core.study.grading.graders.base import LogGrader, StudyLines, last_payload
from urusilla_core.study.grading.question_maker import question_about


class Questions(LogGrader):
    name = method = "questions"
    meaning = (
        "Success here is answering generated questions about your data, not doing your agent's "
        "own job."
    )
    introduction = (
        "Each task is a logged call followed by a generated question about its data, with a "
        "computed answer. That tests reading the data, and not your agent's own job."
    )
    asks_question = adds_contract = True

    def task_fields(self, request: Request, reply: Message | None, rng: Random) -> Body | None:
        found = last_payload(request)
        question = found and question_about(*found, rng)
        return {"instruction": question.text, "expected": question.expected} if question else None

    def settings(self, rows: list[Body]) -> StudyLines:
        return StudyLines(['contract = "example"'], ["unordered_lists = true"], [])
