"""Finds a value in free text, word by word."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from typing import Any

from urusilla_core.base import canonical

_WORD = re.compile(r"[0-9]+(?:\.[0-9]+)?|[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+")
_GROUPED_NUMBER = re.compile(r"(?<![0-9,])[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])")
_MAY_BE_GROUPED, _MAY_HOLD_EXPONENT = re.compile(",[0-9]"), re.compile("e[+-]?[0-9]")  # quick
_EXPONENT = re.compile(r"(?<![\w.])[0-9]+(?:\.[0-9]+)?e[+-]?[0-9]{1,3}\b")
_ESCAPE = re.compile(r"\\(?:[nrt]|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2}))")
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_SPELLED = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())}
_ALWAYS_NUMBERS = _SPELLED.keys() - {"one"}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: str(number)
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3])
}
_PARAPHRASE_FROM_WORDS = 5


def spell(value: Any) -> str:
    return str(value) if type(value) in (str, int) else canonical.minified(value)


@lru_cache(maxsize=256)  # a task's checks read the same texts many times
def words_of(text: str) -> tuple[str, ...]:
    """Lower-case words and numbers. Quoting, escapes and `1.50` for `1.5` make no difference."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda m: chr(int(m[1] or m[2], 16)) if m[1] or m[2] else " ", text)
    if _MAY_HOLD_EXPONENT.search(text := _plain(text)):
        text = _EXPONENT.sub(lambda number: f"{Decimal(number[0]):f}", text)
    return tuple([w.rstrip("0").rstrip(".") if "." in w else w for w in _WORD.findall(text)])


def _plain(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold()


class WordIndex:
    def __init__(self, passages: list[str]) -> None:
        text = "\n".join(passages)
        words = words_of(text)
        self._joined = f" {' '.join(words)} "
        grouped = _GROUPED_NUMBER.findall(text) if _MAY_BE_GROUPED.search(text) else ()
        self._words = {*words, *[number.replace(",", "") for number in grouped]}
        self._words |= {_SPELLED[word] for word in self._words & _ALWAYS_NUMBERS}
        self._words |= {word[:-1] for word in self._words if word[-1] == "s" and len(word) > 3}
        if grouped and "." in text:  # 1,234.50
            self._words.update(words_of(_GROUPED_NUMBER.sub(lambda n: n[0].replace(",", ""), text)))

    def shows(self, value: Any) -> bool:
        words = words_of(spell(value))
        if len(words) == 1:
            return words[0] in self._words
        return bool(words) and f" {' '.join(words)} " in self._joined

    def may_hold(self, text: str) -> bool:
        """Whether the stem of each word is there, as in a language that inflects or joins words."""
        stems = (
            word if word[0].isdigit() else word[: max(len(word) - 2, 3)] for word in words_of(text)
        )
        return all(stem in (self._words if stem[0].isdigit() else self._joined) for stem in stems)

    def lacks(self, value: Any) -> list[str]:
        """Prose may reword a sentence and put a boolean any way it likes. It may drop no number."""
        if isinstance(value, bool):
            return []
        words = words_of(spell(value))
        if self._words.issuperset(words):
            return []
        missing = [
            word
            for word in words
            if word not in self._words
            and _SPELLED.get(word) not in self._words
            and not (word == "1" and "one" in self._words)
        ]
        if missing and re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", spell(value)):
            parts = {_MONTH_NUMBERS.get(word, word) for word in self._words}
            return [word for word in missing if word.lstrip("0") not in parts]
        if len(words) < _PARAPHRASE_FROM_WORDS or any(word[0].isdigit() for word in missing):
            return missing
        telling = [word for word in words if len(word) > 3 or not word.isascii()] or words
        lost = [word for word in missing if word in telling]
        return lost if 2 * len(lost) > len(telling) else []
