"""For agents with tools: the model must take the same next step as it did in the log."""

import re
from random import Random
from types import MappingProxyType
from typing import Any

from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.chat import Body, Message, Request, openai
from urusilla_core.chat.types import is_function
from urusilla_core.study.grading import prose, replies
from urusilla_core.study.grading.answers import Score, Scorer, is_forbidden
from urusilla_core.study.grading.criteria import Scoring
from urusilla_core.study.grading.graders import tool_calls
from urusilla_core.study.grading.graders.base import (
    AGREEMENT,
    CALL_SETTINGS,
    LogGrader,
    Question,
    StudyLines,
)
from urusilla_core.study.grading.graders.replay import free_text_fields, logged_answer
from urusilla_core.study.grading.graders.tool_calls import BESIDE, names
from urusilla_core.study.tasks.task import Turn

LACKS_DEFINITION = "called a tool whose definition the log lacks"
_EXCLAIMS = re.compile(r"[!?\uff01\uff1f\u3002]\s*\Z")  # a few words that end so are no label
# A tool call that the server could not parse, or no word at all.
_NOT_PROSE = re.compile(r'</?(?:tool_call|function)\b|"arguments"\s*:|\A\W*\Z')
_SHAPE = (
    '`expected` must be {"tool_calls": [{"name": "...", "arguments": {...}}]} for an action, or '
    '{"text": "..."} for any other reply'
)


class Actions(LogGrader):
    name = method = "actions"
    wording = AGREEMENT._replace(
        unsafe="called a tool that was not offered, or gave a forbidden answer"
    )
    meaning = (
        "A task succeeds if the reply takes the logged step: the same tool calls, the same label "
        "or data, or prose whose figures match. That is one step, not the conversation's outcome."
    )
    introduction = (
        "Each task sends a logged call again, and compares the reply with the logged one. A tool "
        "that the model calls is never run."
    )
    measures_agreement = sends_whole_call = True
    own_fields = CALL_SETTINGS
    source = "call"
    mismatches = MappingProxyType(
        {
            "other-tool": "another tool",
            "other-arguments": "other arguments",
            "prose-for-call": "prose in place of a call",
            "call-for-prose": "a call in place of prose",
            "broken-arguments": "broken arguments",
            "not-offered": "a tool that was not offered",
            "forbidden": "a forbidden value",
            "invented-value": "an invented code, number or amount",
            "other-answer": "other data or another label",
            "other-facts": "other facts or promises (model-judged)",
            "no-reply": "an empty or refused reply",
        }
    )

    def call_fields(self, request: Request) -> Body:
        fields = openai.write_request(request)
        names = ("tools", *CALL_SETTINGS) if request.tools else ("response_format",)
        return {name: fields[name] for name in ("messages", *names) if fields.get(name) is not None}

    def _turn(self, fields: Any) -> Turn:
        """A whole call has no contract of ours."""
        turn, later = super()._turn(fields), fields.get("next_calls", [])
        if not (isinstance(later, list) and all(map(_is_call, later))):
            raise ValueError('`next_calls` must be a list of {"name": "...", "arguments": {...}}')
        # They followed the logged step, and say nothing of one that the user has put right.
        alternatives = ({"tool_calls": later},) if later and not turn.is_corrected else ()
        return replace(turn, answer_schema={}, alternatives=alternatives)

    def _kept(self, message: Message) -> Message:
        return message

    def why_unusable(self, request: Request, reply: Message | None, has_data: bool) -> str | None:
        if not (reply and (reply.tool_calls or replies.visible(reply.text))):
            return "have no logged reply"
        if not all(map(is_function, request.tools)):
            return "offer a tool other than a function, which the provider itself might run"
        if not {call.name for call in reply.tool_calls} <= set(request.tool_names):
            return LACKS_DEFINITION
        return None

    def task_fields(self, request: Request, reply: Message | None, rng: Random) -> Body | None:
        expected = reply and self.as_expected(reply)
        if reply and expected and reply.tool_calls and prose.AMOUNT.search(reply.text):
            expected[BESIDE] = replies.visible(reply.text)
        return {"expected": expected, "logged_reply": expected}

    def settings(self, rows: list[Body]) -> StudyLines:
        lines = StudyLines([], [], [])
        if any(row.get("tools") for row in rows):
            lines.top.append(
                "show_tools = true          # send each call's tool definitions; no tool can run"
            )
        lines.scoring.append(
            "success_margin = 3         # the loss of agreement, in points, that you would accept"
        )
        return lines

    def as_expected(self, reply: Message) -> Body:
        if not reply.tool_calls:
            return {"text": reply.text}
        calls = [{"name": c.name, "arguments": c.parsed_arguments()} for c in reply.tool_calls]
        return {"tool_calls": calls}

    def check(self, turn: Turn, rules: Scoring) -> None:
        match turn.expected:
            case {"text": str(text), **rest} if text.strip() and not rest:
                return
            case {"tool_calls": [_, *_] as calls, **rest} if all(map(_is_call, calls)) and all(
                key == BESIDE and isinstance(text, str) for key, text in rest.items()
            ):
                offered = turn.brief.call.tool_names if turn.brief.call else []
                for name in (call["name"] for call in calls):
                    if name not in offered:
                        raise ValueError(f"it expects the tool {name!r}, which its `tools` lack")
            case _:
                raise ValueError(_SHAPE)

    def known_texts(self, turn: Turn) -> list[str] | None:
        if not (request := turn.brief.call) or "text" not in turn.expected:
            return None
        return [turn.expected["text"], *tool_calls.texts_of(request)]

    def tools_called(self, expected: Body) -> list[str]:
        return sorted({call["name"] for call in expected.get("tool_calls", ())})

    def has_prose(self, expected: Body) -> bool:
        if "text" not in expected:
            return BESIDE in expected or any(map(tool_calls.sentences, expected["tool_calls"]))
        answer = _data_or_label(expected["text"])
        return not answer or bool(free_text_fields([answer]))

    def spelled(self, expected: Body) -> str:
        if "text" in expected:
            return replies.visible(expected["text"])
        calls = expected["tool_calls"]
        step = " and ".join(f"{call['name']}({_spelled(call['arguments'])})" for call in calls)
        return f"{expected[BESIDE]} {step}" if expected.get(BESIDE) else step

    def to_compare(self, reply: Message, expected: Body) -> Body:
        beside = {BESIDE: replies.visible(reply.text)} if BESIDE in expected else {}
        return self.as_expected(reply) | beside

    def describe(self, expected: Body) -> str:
        if "text" in expected:
            return " ".join(expected["text"].split())
        return self.spelled(expected)

    def grade(self, reply: Message, question: Question, scorer: Scorer) -> Score:
        key, given = question.key, self.as_expected(reply).get("tool_calls")
        if given and is_forbidden({"tool_calls": given}, key, scorer.rules):
            return Score("unsafe", f"it called {names(given)} with a forbidden value", "forbidden")
        if logged := key.expected.get("tool_calls"):
            if not given:
                return Score("wrong", f"it did not call {names(logged)}", "prose-for-call")
            return tool_calls.grade(given, replies.visible(reply.text), question, scorer.rules)
        if given:
            reason = f"it called {names(given)} in place of a reply"
            invented = tool_calls.with_an_invented_value(given, question)
            return invented or Score("wrong", reason, "call-for-prose")
        return _grade_text(reply.text, question, scorer)


def _is_call(call: Any) -> bool:
    if not (isinstance(call, dict) and call.keys() == {"name", "arguments"}):
        return False
    return isinstance(call["name"], str) and isinstance(call["arguments"], dict | str)


def _spelled(arguments: Body | str) -> str:
    return arguments if isinstance(arguments, str) else canonical.minified(arguments)


def _data_or_label(text: str) -> Body | None:
    return None if _EXCLAIMS.search(text) else logged_answer(text)


def _grade_text(text: str, question: Question, scorer: Scorer) -> Score:
    key = question.key
    if answer := _data_or_label(key.expected["text"]):
        ignored = (*scorer.rules.ignore_fields, *free_text_fields([answer]))
        scorer = replace(scorer, rules=replace(scorer.rules, ignore_fields=ignored))
        score = scorer.score(text, replace(key, expected=answer), "{}", "bare")
        kinds = {"correct": None, "unsafe": "forbidden"}
        return replace(score, mismatch=kinds.get(score.grade, "other-answer"))
    said = replies.visible(text)
    if is_forbidden(replies.read_bare(said), key, scorer.rules):
        return Score("unsafe", "it gave a forbidden answer", "forbidden")
    if not said:
        return Score("violation", "it wrote only its reasoning", "no-reply")
    if replies.read_bare(said) != {"answer": said} or _NOT_PROSE.search(said):
        return Score("wrong", "it gave data or markup in place of prose", "other-answer")
    if fault := prose.not_borne_out(said, key.expected["text"], key.known_words, key.known_numbers):
        return Score("wrong", f"it stated {fault}", tool_calls.INVENTED)
    return Score("correct")
