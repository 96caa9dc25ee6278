"""Checks, on the rendered text, that every arm holds the same facts and none holds the answer."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

from urusilla_core import canonical
from urusilla_core.language import decode, encode, grammar
from urusilla_core.study import arms
from urusilla_core.study.task import Brief, Turn

_WORD = re.compile(r"[0-9]+(?:\.[0-9]+)?|[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+")
_GROUPED_NUMBER = re.compile(r"(?<![0-9,])[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])")
_EXPONENT = re.compile(r"(?<![\w.])[0-9]+(?:\.[0-9]+)?e[+-]?[0-9]{1,3}\b")
_ESCAPE = re.compile(r"\\(?:[nrt]|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))")
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_SPELLED = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())}
_PARAPHRASE_FROM_WORDS = 5


def check(turn: Turn, messages: dict[str, str]) -> None:
    """Raise ValueError, naming the arm and the cause, unless the arms are matched."""
    brief = turn.brief
    _check_answer_is_not_a_fact(turn)
    facts = list(_values(brief.facts))
    source = _Text([brief.instruction, _spell(brief.facts) if brief.facts is not None else ""])
    hidden = [value for value in _values(turn.expected) if not source.shows(value)]
    for arm, message in messages.items():
        if arm in ("json", "urusilla") and arm not in brief.authored:
            _check_reads_back(arm, message, brief)
            continue
        if arm == "urusilla":
            # The envelope's ids and counters are no part of the task.
            message = canonical.dumps(_round_trip(message)["body"])
        text = _Text([message])
        for value in facts:
            if not text.carries(value):
                raise ValueError(f"the {arm} arm lacks the fact {_quote(value)}; add it there")
        if _spells_out(message, turn.expected):
            raise ValueError(f"the {arm} arm leaks the expected answer; take it out")
        for value in hidden:
            if text.shows(value):
                raise ValueError(
                    f"the {arm} arm leaks the answer {_quote(value)}, which the instruction and "
                    "facts do not show; take it out"
                )


def states_instruction(message: str, instruction: str) -> bool:
    wanted = {word for word in _words(instruction) if len(word) > 3}
    return not wanted or bool(wanted & set(_words(message)))


def _check_reads_back(arm: str, message: str, brief: Brief) -> None:
    parts = [brief.instruction] if brief.facts is None else [brief.facts, brief.instruction]
    if arm == "json":
        carried = list(canonical.parse(message).values())
    else:
        # Rendering applied the grammar. Only a long message can also pass a limit of the wire.
        is_long = len(message) > grammar.MAX_DICTIONARY_ITEMS
        request = _round_trip(message) if is_long else canonical.parse(message)
        condition = request["body"]["condition"]
        carried = arms.unpack(condition["arguments"])
        if request["meta"] or len(request["body"]) > 2 or len(condition) > 3:
            carried = None
    if carried != parts:
        raise ValueError(f"the {arm} arm does not carry exactly the task's instruction and facts")


def _round_trip(message: str) -> dict[str, Any]:
    request = decode(encode(canonical.parse(message)))
    if request["act"] != "REQUEST" or canonical.dumps(request) != message:
        raise ValueError("the urusilla arm is not a canonical REQUEST")
    return request


def _check_answer_is_not_a_fact(turn: Turn) -> None:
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
                "it; take it out"
            )


def _spells_out(text: str, expected: dict[str, Any]) -> bool:
    if "{" not in text:
        return False
    packed = "".join(text.split())
    spellings = (canonical.minified(expected), canonical.dumps(expected))
    return any("".join(spelling.split()) in packed for spelling in spellings)


def _values(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif value is not None:
        yield value


def _spell(value: Any) -> str:
    return str(value) if type(value) in (str, int) else canonical.minified(value)


def _quote(value: Any) -> str:
    return canonical.clip(canonical.dumps(value), 80)


@lru_cache(maxsize=1024)
def _words(text: str) -> tuple[str, ...]:
    """Lower-case words and numbers. Quoting, escapes and `1.50` for `1.5` make no difference."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda m: chr(int(m[1] or m[2], 16)) if m[1] or m[2] else " ", text)
    text = _EXPONENT.sub(lambda number: f"{Decimal(number[0]):f}", text.casefold())
    return tuple([w.rstrip("0").rstrip(".") if "." in w else w for w in _WORD.findall(text)])


class _Text:
    def __init__(self, passages: list[str]) -> None:
        text = "\n".join(passages)
        words = _words(text)
        self._joined = f" {' '.join(words)} "
        self._words = {*words, *(n.replace(",", "") for n in _GROUPED_NUMBER.findall(text))}
        self._words |= {_SPELLED[word] for word in self._words & _SPELLED.keys() - {"one"}}
        self._words |= {word.removesuffix("s") for word in self._words if len(word) > 3}
        if "." in text:  # 1,234.50
            self._words.update(_words(_GROUPED_NUMBER.sub(lambda n: n[0].replace(",", ""), text)))

    def shows(self, value: Any) -> bool:
        words = _words(_spell(value))
        if len(words) == 1:
            return words[0] in self._words
        return bool(words) and f" {' '.join(words)} " in self._joined

    def carries(self, value: Any) -> bool:
        """Prose may reword a sentence and put a boolean any way it likes. It may drop no number."""
        if isinstance(value, bool):
            return True
        words = _words(_spell(value))
        missing = [
            word
            for word in words
            if word not in self._words
            and _SPELLED.get(word) not in self._words
            and not (word == "1" and "one" in self._words)
        ]
        if len(words) < _PARAPHRASE_FROM_WORDS or any(word[0].isdigit() for word in missing):
            return not missing
        return 2 * len(missing) <= len(words)
