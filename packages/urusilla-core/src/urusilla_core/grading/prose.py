"""Prose is not judged by its wording. These tell it from data, and find what it may not invent."""

import re
from collections.abc import Iterable

_WITH_A_DIGIT = re.compile(r"(?<![A-Za-z0-9])[A-Za-z]*+[0-9][A-Za-z0-9]*+")
_THOUSANDS = re.compile(r"(?<=[0-9]),(?=[0-9]{3}(?![0-9]))")
_WITH_A_UNIT = re.compile(r"([0-9]+)(?:[a-z]{1,7}|[AP]M|[KMGT]B)")  # 20th, 1500kg, 11AM
_CODE_CHARACTERS, _LONG_NUMBER_DIGITS = 5, 4

_ORDINARY_WORD = re.compile(r"[(\"']?[^\W\d_]+(?:['\u2019-][^\W\d_]+)*[.,:;!?)\"']*")
_SYNTAX = re.compile(r"[{}\[\];<>|\\`&]|==|--|\w\(")
_UNSPACED_SENTENCE = re.compile(r"(?s)(?=.{10}).*[\u3002\uff01\uff1f]")
_WORDS_WITH_A_STOP, _WORDS_WITHOUT = 4, 6
_WORDS_PER_SYNTAX_MARK = 20


def is_sentence(text: str) -> bool:
    """False for a name, an address, a search, a command and code, which must all match exactly."""
    if _UNSPACED_SENTENCE.fullmatch(text.strip()):
        return True
    words = text.split()
    if len(words) < _WORDS_WITH_A_STOP:
        return False
    if len(_SYNTAX.findall(text)) * _WORDS_PER_SYNTAX_MARK > len(words):
        return False
    ordinary = [word for word in words if _ORDINARY_WORD.fullmatch(word)]
    lower_case = sum(word == word.lower() for word in ordinary)
    if 2 * lower_case < len(ordinary) or 3 * len(ordinary) < len(words):
        return False
    if re.search(r"[\w%)\"'][.!?][\"')]?\Z", words[-1]):
        return True
    return len(words) >= _WORDS_WITHOUT and words[0].istitle()


def words_with_digits(texts: Iterable[str]) -> str:
    """All that `invented` needs to know of some texts."""
    joined = "\n".join(texts)
    # A comma may group one number's digits, or stand between two numbers.
    found = _WITH_A_DIGIT.findall(f"{joined}\n{_THOUSANDS.sub('', joined)}".lower())
    return " ".join(sorted({word for word in found if len(word) >= _LONG_NUMBER_DIGITS}))


def invented(text: str, known_words: str) -> list[str]:
    """The codes and long numbers in `text` that are not known. A number may be part of one."""
    known, new = set(known_words.split()), []
    for word in _WITH_A_DIGIT.findall(_THOUSANDS.sub("", text)):
        measure = _WITH_A_UNIT.fullmatch(word)
        if word.isdigit() or measure:
            digits = measure[1] if measure else word
            if len(digits) >= _LONG_NUMBER_DIGITS and digits not in known_words:
                new.append(word)
        elif len(word) >= _CODE_CHARACTERS and word.lower() not in known:
            new.append(word)
    return list(dict.fromkeys(new))
