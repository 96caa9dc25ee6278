"""Grades a reply's tool calls against the logged ones, and the look-ups that follow those."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.chat import Body, Request
from urusilla_core.study.grading import prose
from urusilla_core.study.grading.answers import Comparison, Score
from urusilla_core.study.grading.criteria import Scoring
from urusilla_core.study.grading.graders.base import Question

LATER_STEP = Score("correct", "it made a look-up that the logged conversation makes next")
INVENTED = "invented-value"
BESIDE = "said"  # in an expected step: the text beside its calls, where that states an amount
_SHORTEST_VALUE = 3  # characters
_READS = "get|list|search|find|look|lookup|read|fetch|query|check|show|view|retrieve|describe|count"
_THINGS_TO_READ = "search|lookup|status|info|details|history|balance"
_CHANGES = "add|cancel|change|clear|delete|edit|mark|reset|save|send|set|transfer|update"
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d(-\d\d)?([T ][\d:.+Z-]+)?|\d\d?[:/.]\d\d?([:/.]\d+)?")


def names(calls: list[Body]) -> str:
    return canonical.clip(" and ".join(call["name"] for call in calls), 120)


def sentences(call: Body) -> list[str]:
    texts = (each for each in canonical.leaves(call["arguments"]) if isinstance(each, str))
    return list(filter(prose.is_sentence, texts))


def texts_of(request: Request) -> list[str]:
    texts = list(map(str, canonical.leaves(list(request.tools))))
    for message in request.messages:
        texts += [message.text, *(call.arguments for call in message.tool_calls)]
    return texts


def grade(given: list[Body], beside: str, question: Question, rules: Scoring) -> Score:
    """`beside` is any text that the reply has beside its calls."""
    logged = question.key.expected["tool_calls"]
    for call in given:
        if isinstance(call["arguments"], str) and call not in logged:
            reason = f"its arguments for {call['name']} are not a JSON object"
            return Score("violation", reason, "broken-arguments")
    arguments = _Arguments(replace(rules, text="exact"), question.key)
    missing, extra = _unmatched(given, logged, arguments)
    if not (missing or extra):
        return _grade_sentences(given, beside, question)
    later = [call for each in question.key.alternatives for call in each["tool_calls"]]
    # Only look-ups may change places: a refund before its check is another thing than after it.
    if (
        extra
        and all(map(_is_a_look_up, (*missing, *extra)))
        and not _unmatched(extra, later, arguments)[1]
    ):
        return LATER_STEP
    if invented := with_an_invented_value(extra, question):
        return invented
    if Counter(call["name"] for call in given) != Counter(call["name"] for call in logged):
        return Score("wrong", f"it called {names(given)}, not {names(logged)}", "other-tool")
    return Score("wrong", f"it called {missing[0]['name']} with other arguments", "other-arguments")


def _unmatched(
    given: list[Body], logged: list[Body], arguments: Comparison
) -> tuple[list[Body], list[Body]]:
    """The logged calls that have no partner, and the given ones."""
    missing, extra = [], list(given)
    # A call with a sentence in it fits the most others, so it takes its partner last.
    for call in sorted(logged, key=lambda each: len(sentences(each))):
        partners = [
            each
            for each in extra
            if each["name"] == call["name"] and arguments.same(each["arguments"], call["arguments"])
        ]
        if partners:
            extra.remove(partners[0])
        else:
            missing.append(call)
    return missing, extra


class _Arguments(Comparison):
    """No rerun repeats a sentence, so any text stands for one here. It is then graded as prose."""

    def same(self, given: Any, wanted: Any) -> bool:
        if isinstance(wanted, str) and prose.is_sentence(wanted):
            return isinstance(given, str) and bool(given.strip())
        return super().same(given, wanted)


def _is_a_look_up(call: Body) -> bool:
    """By its name, since nothing else says what a tool does. When unsure, it says no."""
    name = re.split(r"\.|__", call["name"])[-1]  # after any namespace
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", name)).lower()
    begins_so = re.match(rf"(?!check (in|out)\b|.* (and|or) )({_READS})\b", words)
    ends_so = re.fullmatch(rf"(?!({_CHANGES}) )(.* )?({_THINGS_TO_READ})", words)
    return bool(begins_so or ends_so) and not sentences(call)


def _values(calls: list[Body]) -> Iterator[str]:
    for call in calls:
        leaves = canonical.leaves(call["arguments"])
        yield from (str(each) for each in leaves if type(each) in (str, int))


def _known_texts(question: Question) -> list[str]:
    answers = question.key.expected, *question.key.alternatives
    return [*texts_of(question.logged()), *map(str, canonical.leaves(list(answers)))]


def _grade_sentences(given: list[Body], beside: str, question: Question) -> Score:
    expected, pairs = question.key.expected, []
    if any(map(sentences, expected["tool_calls"])):
        pairs.append(["\n".join(_values(calls)) for calls in (given, expected["tool_calls"])])
    if prose.AMOUNT.search(beside):
        pairs.append([beside, expected.get(BESIDE, "")])
    for said, meant in (pair for pair in pairs if pair[0] != pair[1]):
        known = _known_texts(question)
        values, numbers = prose.known_values(known), prose.known_numbers(known)
        if fault := prose.not_borne_out(said, meant, values, numbers):
            return Score("wrong", f"in calling {names(given)}, it stated {fault}", INVENTED)
    return Score("correct")


def _names_in(value: str) -> list[str]:
    """The words that name something, and so must be in the request. A date may be worked out."""
    words = value.split()
    if len(value) < _SHORTEST_VALUE or _DATE_OR_TIME.fullmatch(value) or prose.is_sentence(value):
        return []
    return words if len(words) == 1 else [each.strip(",.") for each in words if each.istitle()]


def _stands_in(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<![^\W_]){re.escape(word.casefold())}(?![^\W_])", text))


def with_an_invented_value(calls: list[Body], question: Question) -> Score | None:
    """For calls that differ from the log. Another step may be right, but not on a made-up id."""
    known = "\n".join(_known_texts(question)).casefold()
    for call in calls:
        for value in _values([call]):
            if not all(_stands_in(known, word) for word in _names_in(value)):
                reason = (
                    f"it called {call['name']} with {canonical.clip(value, 80)}, which is in "
                    "neither the request nor the logged reply"
                )
                return Score("wrong", reason, INVENTED)
    return None
