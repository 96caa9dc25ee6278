"""For agents that reply with data or a label: the reply must agree with the logged one."""

from random import Random

from urusilla_core.base import canonical
from urusilla_core.chat import Body, Message, Request
from urusilla_core.study.grading import contract, replies
from urusilla_core.study.grading.graders.base import AGREEMENT, LogGrader, StudyLines, last_payload

_LABEL_WORDS, _LABEL_CHARACTERS = 3, 40
_FREE_TEXT_WORDS = 8
_MAY_BE_CONSTRAINED = (
    "These calls do not show your app asking the provider for structured output. If it does, "
    "set constrained_output = true in study.toml before you run it."
)


class Replay(LogGrader):
    name, method = "agreement", "replay"
    wording = AGREEMENT
    meaning = "Success here is agreement with your logged replies, not correctness."
    introduction = (
        "Each task replays a logged call, and is scored by agreement with the logged reply. "
        "Agreement is not correctness, and it favours as-is."
    )
    measures_agreement = True

    def why_unusable(self, request: Request, reply: Message | None, has_data: bool) -> str | None:
        if reason := super().why_unusable(request, reply, has_data):
            return reason
        if not (reply and logged_answer(reply.text)):
            return "were not answered with data or a short label"
        return None

    def task_fields(self, request: Request, reply: Message | None, rng: Random) -> Body | None:
        answer = logged_answer(reply.text) if reply else None
        if not answer or last_payload(request) is None:
            return None
        is_bare = list(answer) == ["answer"] and not isinstance(answer["answer"], dict)
        plain = answer["answer"] if is_bare else answer
        fields = {"expected": plain, "logged_reply": plain}
        asked = (request.response_format or {}).get("json_schema")
        schema = asked.get("schema") if isinstance(asked, dict) else None
        if isinstance(schema, dict) and contract.fits(schema, answer):
            fields["answer_schema"] = schema
        return fields

    def settings(self, rows: list[Body]) -> StudyLines:
        lines = StudyLines([], ["unordered_lists = false"], [])
        if names := free_text_fields([row["expected"] for row in rows]):
            ignoring = (
                f"ignore_fields = {canonical.toml(names)}   # free text, which no rerun repeats"
            )
            lines = StudyLines([], [ignoring], [f"Not compared, as free text: {', '.join(names)}."])
        if all("answer_schema" in row for row in rows):
            lines.top.append("constrained_output = true   # as in the log")
            return lines
        lines.top.append(
            "# constrained_output = true   # if your app asks the provider for structured output"
        )
        if any(isinstance(row["expected"], dict) and "answer_schema" not in row for row in rows):
            lines.notes.append(_MAY_BE_CONSTRAINED)
        return lines


def logged_answer(reply: str) -> Body | None:
    """A logged reply as an answer, if it is structured or a short label."""
    if not (text := replies.visible(reply)):
        return None
    answer = replies.read_bare(text)
    if not isinstance(label := answer.get("answer"), str) or label != text:
        return answer or None
    is_label = len(text) <= _LABEL_CHARACTERS and len(text.split()) <= _LABEL_WORDS
    return answer if is_label and "\n" not in text else None


def free_text_fields(expected: list[object]) -> list[str]:
    """The wordy fields, unless that would leave some answer with nothing to compare."""
    answers = [each for each in expected if isinstance(each, dict)]
    wordy = {
        name
        for node, _ in canonical.walk(answers)
        if isinstance(node, dict)
        for name, value in node.items()
        if isinstance(value, str) and len(value.split()) > _FREE_TEXT_WORDS
    } - {"answer"}
    return sorted(wordy) if all(answer.keys() - wordy for answer in answers) else []
