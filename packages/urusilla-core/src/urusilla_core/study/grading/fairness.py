"""Whether an arm's text holds the whole task and not its answer.

Prose has too many ways to say a thing for most findings to be certain. Only those that are refuse a
task, and the rest are warnings.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from urusilla_core.base import canonical
from urusilla_core.study.grading import contract
from urusilla_core.study.grading.word_index import WordIndex, spell, words_of
from urusilla_core.study.tasks.task import Brief, Turn

# These show a possible answer, and do not give it: "yes or no", and "no" before a noun.
_NOT_AN_ANSWER = re.compile(
    r"(?i)\b(?:(?:yes|true)\W{0,3}(?: or |/)\W{0,3}(?:no|false)\b|no (?=\w))"
)
_LIST_LENGTH = re.compile(r"\[#?([0-9]{1,9})[|\t]?\](?=[:{])")
_STATED = re.compile(r"(?i)(?:\b(?:answer|solution)\"?(?: is:?| ?[:=])|\?)([^\n?]{1,200})\Z")
_SENTENCE_END = re.compile(r"[.!?]\s|[\n\u3002]")
_ANSWER_FIELD = re.compile(
    r"(?i)(?:correct.?|gold.?)?(?:answer|expected|solution|label|target|gold)"
)
_MAGNITUDES = {"hundred", "thousand", "million", "dozen", "thirty", "forty", "fifty", "sixty"}
_MAGNITUDES |= {"twenty", "seventy", "eighty", "ninety", "half", "twice", "double", "same"}


class Finding(NamedTuple):
    problem: str
    is_certain: bool = False


def check_rendered(turn: Turn, arm: str, message: str) -> Iterator[Finding]:
    """For prose that code wrote, which must hold every fact word for word and add no answer."""
    brief, text = turn.brief, WordIndex([message])
    for value in canonical.leaves(brief.facts):
        if text.lacks(value):
            yield Finding(f"the {arm} arm lacks the fact {_quote(value)}", True)
    for value in canonical.leaves(turn.expected):
        if text.shows(value) and not WordIndex([_given(brief)]).shows(value):
            yield Finding(f"the {arm} arm leaks the answer {_quote(value)}", True)


def check_written(turn: Turn, arm: str, message: str) -> Iterator[Finding]:
    """For text that the task's author wrote."""
    for each in (*_leaks(turn, message), *_losses(turn, message), *_lost_question(turn, message)):
        yield Finding(f"the {arm} arm {each.problem}", each.is_certain)


def check_task(turn: Turn) -> Iterator[Finding]:
    """For what every arm shares: the facts, the instruction and an author's schema."""
    expected, facts = turn.expected, turn.brief.facts
    is_bare = list(expected) == ["answer"]
    where = "the expected answer sits whole inside the"
    # Rows of a list may be examples or candidates, so only what stands outside lists counts.
    for node in _outside_lists(facts):
        if isinstance(node, str) and _spells_out(node, expected):
            yield Finding(f"{where} facts", node.count("{") == 1 and is_bare)
        elif isinstance(node, dict) and canonical.same(node, expected):
            yield Finding(f"{where} facts", is_bare)
        elif isinstance(node, dict) and is_bare:
            for name, value in node.items():
                if _ANSWER_FIELD.fullmatch(name) and canonical.same(value, expected["answer"]):
                    yield Finding(f"the fact {_quote(name)} holds the expected answer")
    instruction = turn.brief.instruction
    if _spells_out(instruction, expected) and instruction.count("{") == 1:
        yield Finding(f"{where} instruction")
    for name, text in (("instruction", instruction), ("facts", facts)):
        if isinstance(text, str) and _ends_in(text, expected):
            yield Finding(f"the expected answer closes the {name}")
    if schema := turn.answer_schema:
        has_one_value = sum(1 for _ in canonical.leaves(expected)) <= 1
        answer = expected["answer"] if is_bare and "properties" not in schema else expected
        for keyword, is_fixed in contract.giveaways(schema, answer, schema):
            is_certain = is_fixed and has_one_value
            verb = "gives" if is_certain else "may give"
            yield Finding(f"`answer_schema` {verb} the answer away through {keyword}", is_certain)


def _given(brief: Brief) -> str:
    return brief.instruction + ("" if brief.facts is None else f"\n{spell(brief.facts)}")


def _outside_lists(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict):
        for item in value.values():
            yield from _outside_lists(item)


def _leaks(turn: Turn, message: str) -> Iterator[Finding]:
    given, expected = _given(turn.brief), turn.expected
    if _spells_out(message, expected) and not _spells_out(given, expected):
        yield Finding("leaks the expected answer", message.count("{") == 1)
    elif _ends_in(message, expected) and not _ends_in(turn.brief.instruction, expected):
        yield Finding("leaks the expected answer", not _ends_in(given, expected))
    plain = _without_asides(message, turn.brief.facts)
    said, known = (f" {'  '.join(words_of(text))} " for text in (plain, given))
    for value in canonical.leaves(expected):
        phrase = f" {'  '.join(words_of(spell(value)))} "
        if phrase.strip() and said.count(phrase) > known.count(phrase):
            # A row's number comes after the one before it. Any other long number is no accident.
            is_long = type(value) is int and abs(value) >= 100 and f" {value - 1} " not in said
            is_certain = is_long and phrase not in known
            verb = "leaks" if is_certain else "may leak"
            more = "which it shows more often than the instruction and facts do"
            yield Finding(f"{verb} the answer {_quote(value)}, {more}", is_certain)


def _ends_in(message: str, expected: dict[str, Any]) -> bool:
    """Whether it closes with "Answer: Paris", or with the answer after its question."""
    stated = _STATED.findall(message[-400:].rstrip())
    said = words_of(_STATED.sub(r"\1", stated[0])) if stated else ()
    return bool(said) and any(said == words_of(spell(each)) for each in canonical.leaves(expected))


def _without_asides(message: str, facts: Any) -> str:
    """Formats such as TOON write each list's length, which the facts show as well."""
    lengths = {str(len(value)) for value, _ in canonical.walk(facts) if isinstance(value, list)}
    message = _LIST_LENGTH.sub(lambda found: " " if found[1] in lengths else found[0], message)
    return _NOT_AN_ANSWER.sub(" ", message)


def _losses(turn: Turn, message: str) -> Iterator[Finding]:
    facts, text, words = turn.brief.facts, WordIndex([message]), Counter(words_of(message))
    values = list(canonical.leaves(facts))
    numerals, known = {w for w in words if w[0].isdigit()}, set(words_of(_given(turn.brief)))
    # It writes numbers in digits, and has none to spare that could be this one respelled.
    spells_plainly = numerals and numerals <= known and not _MAGNITUDES & words.keys()
    for value in values:
        for part in _SENTENCE_END.split(value) if isinstance(value, str) else [value]:
            if text.lacks(part) and not (isinstance(part, str) and text.may_hold(part)):
                is_certain = bool(spells_plainly and type(part) is int and abs(part) > 20)
                yield Finding(
                    f"{'lacks' if is_certain else 'may lack'} the fact {_quote(part)}", is_certain
                )
    source = WordIndex([spell(facts)])
    for value in canonical.leaves(turn.expected):
        if isinstance(value, str) and source.shows(value) and not text.may_hold(value):
            yield Finding(
                f"does not mention {_quote(value)}, which is the answer and is in the facts"
            )
    fields = {
        k: v for node, _ in canonical.walk(facts) if isinstance(node, dict) for k, v in node.items()
    }
    unnamed = [key for key in fields if not any(map(text.may_hold, words_of(key)))]
    for key in (key for key in unnamed if isinstance(fields[key], bool)):
        yield Finding(f"does not mention the fact {_quote(key)}")
    numbered = [key for key, value in fields.items() if canonical.is_number(value)]
    if len(numbered) > 1 and set(numbered) <= set(unnamed):
        yield Finding(f"gives numbers without their names, such as {_quote(numbered[0])}")
    elif _lists_bare_values(turn, message, fields):
        yield Finding(f"gives values without their names, such as {_quote(list(fields)[-1])}")
    for value, times in Counter(filter(canonical.is_number, values)).items():
        if 0 < words[words_of(spell(value))[0]] < times:
            yield Finding(f"gives {value} fewer times than the facts do")
        elif value < 0 and not re.search(r"[-\u2212]\W?[0-9]|minus|negative", message):
            yield Finding(f"gives {value} without its sign")


def _lists_bare_values(turn: Turn, message: str, fields: dict[str, Any]) -> bool:
    """The question may name a field, so only the text before it counts."""
    names = [key for key, value in fields.items() if not isinstance(value, dict | list)]
    values = [word for each in canonical.leaves(turn.brief.facts) for word in words_of(spell(each))]
    asked, known = Counter(words_of(turn.brief.instruction)), set(values)
    others = Counter(word for word in words_of(message) if word not in known) - asked
    is_named = any(WordIndex(list(others)).may_hold(w) for name in names for w in words_of(name))
    return len(names) > 1 and not is_named and 4 * others.total() < len(values)


def _lost_question(turn: Turn, message: str) -> Iterator[Finding]:
    """An author's text is sent in place of both the facts and the instruction."""
    instruction, text = turn.brief.instruction, WordIndex([message])
    asked = set(words_of(instruction))
    for number in sorted(word for word in asked if word[0].isdigit() and text.lacks(word)):
        yield Finding(f"may lack the number {number}, which the instruction has")
    shared = {word for word in asked if text.shows(word)}
    telling = {word for word in asked if len(word) > 3}
    asks = "?" in message or "\uff1f" in message
    if (telling and not telling & shared) if asks else 2 * len(shared) <= len(asked):
        yield Finding("may lack the question: it is sent in place of both facts and instruction")


def _spells_out(text: str, expected: dict[str, Any]) -> bool:
    if "{" not in text:
        return False
    packed = "".join(text.split())
    spellings = (canonical.minified(expected), canonical.dumps(expected))
    return any("".join(spelling.split()) in packed for spelling in spellings)


def _quote(value: Any) -> str:
    return canonical.clip(canonical.dumps(value), 80)
