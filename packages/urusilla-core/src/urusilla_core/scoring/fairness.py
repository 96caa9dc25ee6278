"""Checks, on the rendered text, that every arm holds the same facts and none holds the answer."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from urusilla_core import canonical
from urusilla_core.scoring.word_index import WordIndex, spell, words_of
from urusilla_core.tasks.task import Brief, Turn

# These show a possible answer, and do not give it: "yes or no", and "no" before a noun.
_NOT_AN_ANSWER = re.compile(
    r"(?i)\b(?:(?:yes|true)\W{0,3}(?: or |/)\W{0,3}(?:no|false)\b|no (?=\w))"
)
_LIST_LENGTH = re.compile(r"\[#?([0-9]{1,9})[|\t]?\](?=[:{])")
_STATED_ANSWER = re.compile(r"(?i)\b(?:answer|solution)\"?(?: is:?|\s*[:=])([^\n]{1,200})")


def check(turn: Turn, arm: str, message: str) -> None:
    """Raise ValueError, naming the arm and the cause, unless its text matches the task."""
    brief, text = turn.brief, WordIndex([message])
    for value in canonical.leaves(brief.facts):
        if missing := text.lacks(value):
            words = f" (not found: {', '.join(missing[:8])})" if " " in spell(value) else ""
            raise ValueError(f"the {arm} arm lacks the fact {_quote(value)}{words}; add it there")
    given = [brief.instruction, spell(brief.facts) if brief.facts is not None else ""]
    if _spells_out(message, turn.expected) or (
        _states(message, turn.expected) and not _states("\n".join(given), turn.expected)
    ):
        raise ValueError(f"the {arm} arm leaks the expected answer; take it out")
    for value in canonical.leaves(turn.expected):
        if (
            text.shows(value)
            and not WordIndex(given).shows(value)
            and WordIndex([_without_asides(message, brief.facts)]).shows(value)
        ):
            raise ValueError(
                f"the {arm} arm leaks the answer {_quote(value)}, which the instruction and "
                "facts do not show; take it out"
            )


def _states(message: str, expected: dict[str, Any]) -> bool:
    """Whether it says "Answer: Paris", which leaks even an answer that is one of the facts."""
    for rest in _STATED_ANSWER.findall(message):
        said = words_of(_NOT_AN_ANSWER.sub(" ", rest))
        for words in (words_of(spell(value)) for value in canonical.leaves(expected)):
            if words and said[: len(words)] == words and "or" not in said:
                return True
    return False


def _without_asides(message: str, facts: Any) -> str:
    """Formats such as TOON write each list's length, which the facts show as well."""
    lengths = {str(len(value)) for value, _ in canonical.walk(facts) if isinstance(value, list)}
    message = _LIST_LENGTH.sub(lambda found: " " if found[1] in lengths else found[0], message)
    return _NOT_AN_ANSWER.sub(" ", message)


def doubts(message: str, brief: Brief) -> Iterator[str]:
    """What an author's own text may have lost. Prose has too many ways to say these to refuse."""
    words = Counter(words_of(message))
    stems = {word[:4] for word in words}
    wanted = {word for word in words_of(brief.instruction) if len(word) > 3}
    if wanted and not wanted & words.keys():
        yield "shares no word with its instruction, and is sent in place of facts and instruction"
    for node, _ in canonical.walk(brief.facts):
        for key, value in node.items() if isinstance(node, dict) else ():
            if isinstance(value, bool) and not any(word[:4] in stems for word in words_of(key)):
                yield f"does not mention the fact {_quote(key)}"
    numbers = Counter(
        value for value in canonical.leaves(brief.facts) if canonical.is_number(value)
    )
    for value, times in numbers.items():
        if 0 < words[words_of(spell(value))[0]] < times:
            yield f"gives {value} fewer times than the facts do"
        elif value < 0 and not re.search(r"[-\u2212]\W?[0-9]|minus|negative", message):
            yield f"gives {value} without its sign"


def check_answer_is_not_a_fact(turn: Turn) -> None:
    expected = turn.expected
    for value, _ in canonical.walk([turn.brief.instruction, turn.brief.facts]):
        if isinstance(value, dict):
            whole = value == expected or (
                list(expected) == ["answer"] and value.get("answer", ...) == expected["answer"]
            )
        else:
            whole = isinstance(value, str) and _spells_out(value, expected)
        if whole:
            raise ValueError(
                "the expected answer sits whole inside the facts or the instruction, which leaks "
                "it; take it out, or expect only a field of it, such as its name"
            )


def _spells_out(text: str, expected: dict[str, Any]) -> bool:
    if "{" not in text:
        return False
    packed = "".join(text.split())
    spellings = (canonical.minified(expected), canonical.dumps(expected))
    return any("".join(spelling.split()) in packed for spelling in spellings)


def _quote(value: Any) -> str:
    return canonical.clip(canonical.dumps(value), 80)
