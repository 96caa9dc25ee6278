"""How other evaluation tools write a task: lettered choices, chat input and assertions."""

import re
from string import ascii_uppercase
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.chat import Request
from urusilla_core.chat.shapes import read_messages

_ASSERTION = re.compile(
    r"(?s)((?:not-)?(?:equals|i?contains(?:-\w+)?|is-\w+|regex|starts-with|similar|llm-rubric|grade"
    r"|javascript|python|fn|eval|file|factuality|levenshtein|rouge-n|bleu|model-graded-[\w-]+"
    r"|answer-relevance|g-eval|classifier|cost|latency)(?:\([0-9.]+\))?)(?::\s*(.*))?"
)


def asserted_answer(value: Any) -> Any:
    """The answer in a promptfoo assertion, given as a cell or as an `assert` list."""
    advice = ""
    if isinstance(value, str):
        if not (assertion := _ASSERTION.fullmatch(value)):
            return value
        value = [{"type": assertion[1], "value": assertion[2]}]
        advice = ". If the cell holds the answer, pick it with `expected_pattern` under [columns]"
    kinds = [str(each.get("type")) for each in value]
    if kinds != ["equals"]:
        raise ValueError(
            f"the assertion {canonical.clip(' and '.join(kinds), 60)!r} cannot be scored, since "
            f"answers are compared by value. Make it one `equals`, or remove the task{advice}"
        )
    return value[0].get("value")


def is_assertion_cell(text: str) -> bool:
    return bool(_ASSERTION.fullmatch(text))


def is_assert_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(v, dict) and "type" in v for v in value)


def split_chat(messages: Any) -> tuple[Request | None, str, str | None]:
    """The history, the user's last message, and the assistant's answer to it if there is one."""
    chat = [message.plain() for message in read_messages(messages)]
    answer = chat.pop().text if chat[-1].role == "assistant" else None
    if not chat or chat[-1].role != "user" or chat[-1].has_media:
        raise ValueError("its messages must end with the user's text, or with the answer to that")
    *history, last = chat
    return Request(tuple(history)) if history else None, last.text, answer


def lettered(choices: Any) -> dict[str, Any]:
    if isinstance(choices, dict) and isinstance(choices.get("text"), list):
        labels = choices.get("label") or ascii_uppercase
        return dict(zip(map(str, labels), choices["text"], strict=False))
    if isinstance(choices, dict) and all(len(label) == 1 for label in choices):
        return choices
    options = list(choices.values()) if isinstance(choices, dict) else choices
    if not isinstance(options, list) or not 2 <= len(options) <= len(ascii_uppercase):
        raise ValueError(
            '`choices` must be a list of 2 to 26 options; set choices = "" to use none'
        )
    return dict(zip(ascii_uppercase, options, strict=False))


def listing(options: dict[str, Any]) -> str:
    lines = (
        f"{k}. {v if isinstance(v, str) else canonical.minified(v)}" for k, v in options.items()
    )
    return "\n".join(["", *lines, "Answer with the label of the right choice."])


def is_label_or_number(answer: Any, options: dict[str, Any]) -> bool:
    """Whether counted from 0 or from 1."""
    if isinstance(answer, str):
        return answer.strip("().").upper() in options
    return type(answer) is int and 0 <= answer <= len(options)


def chosen_label(answer: Any, options: dict[str, Any], first: int | None, *, is_cell: bool) -> str:
    """The answer may be a label, a choice itself, or a choice's number."""
    labels = list(options)
    same = [
        label
        for label, option in options.items()
        if canonical.same(option, answer) or (is_cell and str(option) == str(answer))
    ]
    if isinstance(answer, str) and (label := answer.strip("().").upper()) in options:
        return label
    if type(answer) is int and (first is not None or not same):
        if 0 <= answer - (first or 0) < len(labels):
            return labels[answer - (first or 0)]
    elif type(answer) is int and is_cell and answer < len(labels):
        raise ValueError(
            f"the answer {answer} is both a choice and a choice's number. If it is the number, set "
            "`first_choice` to 0 or 1 under [columns]; if not, give the choice's letter"
        )
    elif len(same) == 1:
        return same[0]
    raise ValueError(
        f"the answer {canonical.clip(canonical.minified(answer), 60)} picks none of its "
        f"{len(labels)} choices. If they are numbered from 1, set first_choice = 1 under "
        '[columns]. If they are no choices, set choices = ""'
    )
