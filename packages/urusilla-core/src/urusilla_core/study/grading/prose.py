"""Prose is not judged by its wording. These tell it from data, and find what it may not invent."""

import re
from collections.abc import Iterable
from decimal import Decimal

from urusilla_core.base.canonical import clip

_WITH_A_DIGIT = re.compile(r"(?<![A-Za-z0-9])[A-Za-z]*+[0-9][A-Za-z0-9]*+")
_IN_CAPITALS = re.compile(r"(?<![A-Za-z0-9])[A-Z][A-Z0-9]{4,}+(?![a-z])")
_THOUSANDS = re.compile(r"(?<=[0-9]),(?=[0-9]{3}(?![0-9]))")
_WITH_A_UNIT = re.compile(r"([0-9]+)(?:[a-z]{1,7}|[AP]M|[KMGT]B)")  # 20th, 1500kg, 11AM
_CODE_CHARACTERS, _LONG_NUMBER_DIGITS = 5, 4

_NUMBER = r"[0-9]++(?>[.,][0-9]++)*+"
_SIGN, _CODE = "[$\u20ac\u00a3\u00a5\u20b9\u20a9]", "USD|EUR|GBP|JPY|CAD|AUD|CHF|CNY|INR"
AMOUNT = re.compile(
    rf"(?:{_SIGN}|\b(?:{_CODE})) ?(?P<after>{_NUMBER})|(?<![\w.,])(?P<before>{_NUMBER})"
    rf" ?(?:{_SIGN}(?! ?[0-9])|(?:{_CODE}|(?i:dollars?|euros?|cents?|yen|rupees?))\b)"
)

_ORDINARY_WORD = re.compile(r"[(\"']?[^\W\d_]+(?:['\u2019-][^\W\d_]+)*[.,:;!?)\"']*")
_SYNTAX = re.compile(r"[{}\[\]<>|\\`&]|;(?! )|==| --?\w|\w\(")
_SQL = re.compile(
    r"(?is)\s*(?:select|insert|update|delete)\b.{1,500}\b(?:where|values|set)\b.*[=(]"
)
# These stops end sentences in scripts whose words cannot be counted by spaces or by case.
_OTHER_SCRIPTS_SENTENCE = re.compile(r"(?s)(?=.{10}).*[\u3002\uff01\uff1f\u0964]")
_GRAMMAR_WORDS = re.compile(
    r"(?i)\b(?:a|an|the|to|and|but|because|so|that|is|are|was|has|have|will|not|wants?|their|it)\b"
)
_WORDS_WITH_A_STOP, _WORDS_WITHOUT = 4, 6
_WORDS_PER_SYNTAX_MARK = 20


def is_sentence(text: str) -> bool:
    """When unsure it says no: a name, an address, a command or code must match exactly."""
    if _OTHER_SCRIPTS_SENTENCE.fullmatch(text.strip()):
        return True
    words = text.split()
    if len(words) < _WORDS_WITH_A_STOP or _SQL.match(text):
        return False
    if len(_SYNTAX.findall(text)) * _WORDS_PER_SYNTAX_MARK > len(words):
        return False
    ordinary = [word for word in words if _ORDINARY_WORD.fullmatch(word)]
    lower_case = sum(word == word.lower() for word in ordinary)
    if 2 * lower_case < len(ordinary) or 3 * len(ordinary) < len(words):
        return False
    if re.search(r"[\w%)\"'][.!?][\"')]?\Z", words[-1]):
        return True
    return len(words) >= _WORDS_WITHOUT and len(_GRAMMAR_WORDS.findall(text)) > 2


def known_values(texts: Iterable[str]) -> str:
    """All that `invented` needs to know of some texts."""
    joined = "\n".join(texts)
    # A comma may group one number's digits, or stand between two numbers.
    found = _WITH_A_DIGIT.findall(f"{joined}\n{_THOUSANDS.sub('', joined)}".lower())
    found += _IN_CAPITALS.findall(joined)
    return " ".join(sorted({word for word in found if len(word) >= _LONG_NUMBER_DIGITS}))


def invented(text: str, values: str) -> list[str]:
    """The codes and long numbers in `text` that `values` lacks. A number may be part of one."""
    known, new = set(values.split()), []
    for word in _WITH_A_DIGIT.findall(_THOUSANDS.sub("", text)):
        measure = _WITH_A_UNIT.fullmatch(word)
        if word.isdigit() or measure:
            digits = measure[1] if measure else word
            if len(digits) >= _LONG_NUMBER_DIGITS and digits not in values:
                new.append(word)
        elif len(word) >= _CODE_CHARACTERS and word.lower() not in known:
            new.append(word)
    # A word in capitals is a code only where the app has codes of that length.
    lengths = {len(word) for word in known if word.isupper()}
    capitals = (word for word in _IN_CAPITALS.findall(text) if word.isalpha())
    new += [word for word in capitals if len(word) in lengths and word not in known]
    return list(dict.fromkeys(new))


def _readings(number: str) -> set[Decimal]:
    """A comma or a point may group digits, or stand before the decimals."""
    spellings = number.replace(",", ""), number.replace(".", "").replace(",", ".")
    is_grouped = re.fullmatch(r"[0-9]{1,3}(?:\.[0-9]{3})*(?:,[0-9]{1,2})?", number)
    return {Decimal(each) for each in spellings[: 1 + bool(is_grouped)] if each.count(".") < 2}


def known_numbers(texts: Iterable[str]) -> str:
    """All that `new_amounts` needs to know of some texts."""
    numbers = set(re.findall(_NUMBER, "\n".join(texts)))
    numbers |= {part for each in numbers for part in each.split(",")}  # as in a list or a table
    return " ".join(sorted(numbers))


def new_amounts(text: str, numbers: str) -> list[str]:
    """The amounts of money in `text` that are none of those numbers, in units or in cents."""
    if not (amounts := list(AMOUNT.finditer(text))):
        return []
    known = {value for each in numbers.split() for value in _readings(each)} | {Decimal(0)}
    known |= {value.scaleb(-2) for value in known}
    return [each[0] for each in amounts if not _readings(each["after"] or each["before"]) & known]


def changed_amounts(text: str, logged: str) -> list[str]:
    """The amounts that `text` states in place of one in `logged`, even if the request has them.

    A request that holds 2500 cents makes "$2,500" look known.
    """
    ours, theirs = (
        {each[0]: _readings(each["after"] or each["before"]) for each in AMOUNT.finditer(said)}
        for said in (text, logged)
    )
    stated, wanted = (set[Decimal]().union(*each.values()) for each in (ours, theirs))
    if all(readings & stated for readings in theirs.values()):
        return []
    return [amount for amount, readings in ours.items() if not readings & wanted]


def not_borne_out(text: str, logged: str, values: str, numbers: str | None) -> str | None:
    """Why a reply's codes or amounts are wrong, worded to follow "it stated"."""
    new = invented(text, values) or (new_amounts(text, numbers) if numbers is not None else [])
    if new:
        return f"{clip(', '.join(new), 80)}, which is in neither the request nor the logged reply"
    if changed := changed_amounts(text, logged):
        return f"{clip(', '.join(changed), 80)} in place of the logged reply's amount"
    return None
