"""Gives a type to text from a spreadsheet cell, and never guesses where locales differ."""

import contextlib
import re
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.base.canonical import NUMBER, scalar
from urusilla_core.formats import python_literals

_SPACES = " \u00a0\u202f'\u2019"
_GROUPED = {
    "1,234.5": re.compile(rf"-?[1-9][0-9]{{0,2}}([,{_SPACES}][0-9]{{3}})+(\.[0-9]+)?"),
    "1.234,5": re.compile(
        rf"-?(0|[1-9][0-9]*|[1-9][0-9]{{0,2}}([.{_SPACES}][0-9]{{3}})+)(,[0-9]+)?"
    ),
}
_MISQUOTED_DATA = re.compile(r"(?s)[\[{]\s*['\u201c].*")
_PRINTED_ARRAY = re.compile(r"(?s)\[ *-?[0-9.]+(\s+-?[0-9.]+)+ *\]|array\(\[.*")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|ERROR!|#+)")
_NOT_A_NUMBER = ("nan", "na", "n/a", "<na>", "nat", "null", "none", "inf", "-inf", "-")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')


def lossless(text: str) -> Any:
    """As `scalar`, but only where the value is spelled back exactly as `text`."""
    value = scalar(text)
    return value if canonical.dumps(value) == text else text


def structured(text: str) -> Any:
    """The JSON object or array in a cell, or else its text."""
    if text[:1] in "[{" and text:
        try:
            return canonical.parse(text, exact=True)
        except ValueError as error:
            with contextlib.suppress(ValueError):
                return python_literals.parse(text)  # as pandas writes a dict or a list
            if re.match(r'\{\s*"|\[\s*["{]', text):
                raise ValueError(f"a cell holds broken JSON ({error})") from None
    return text


def is_printed_array(text: str) -> bool:
    """As NumPy prints one, such as `[0 1 2]`."""
    return bool(_PRINTED_ARRAY.fullmatch(text))


def answer(text: str, numbers: str | None, *, decimal_commas: bool = False) -> Any:
    """An expected value. `decimal_commas` says that the file looks like such a locale's."""
    if formula := _TEXT_FORMULA.fullmatch(text):
        return formula[1]
    if numbers == "text":
        return text
    is_data = _MISQUOTED_DATA.fullmatch(text) or is_printed_array(text)
    if is_data and isinstance(structured(text), str):
        raise ValueError(
            f"the answer {canonical.clip(text, 60)!r} looks like data, and is neither JSON nor "
            'Python. Put commas between its items, and straight quotes (") around its text. '
            'If it is meant as text, set numbers = "text" under [columns]'
        )
    digits = text.replace("\u2212", "-").removeprefix("+")
    digits = re.sub(r"^(-?)\.(?=[0-9])", r"\g<1>0.", digits)
    if numbers and _GROUPED[numbers].fullmatch(digits):
        return scalar(re.sub(f"[{numbers[1]}{_SPACES}]", "", digits).replace(",", "."))
    local = not NUMBER.fullmatch(digits) or (decimal_commas and "." in digits)
    if local and any(pattern.fullmatch(digits) for pattern in _GROUPED.values()):
        raise ValueError(
            f"the answer {text!r} can be read in more than one way. Under [columns], set "
            '`numbers` to "1,234.5", "1.234,5" or "text"'
        )
    value = structured(text)
    # A plus sign and many digits is a telephone number.
    if NUMBER.fullmatch(digits) and not re.fullmatch(r"\+[0-9]{7,}", text):
        return scalar(digits)
    return scalar(text) if value is text else value


def missing_answers(answers: list[Any]) -> list[int]:
    """Where an error code, or a mark such as NaN among numbers, stands in for an answer."""
    texts = {index: each for index, each in enumerate(answers) if isinstance(each, str)}
    marked = [index for index, text in texts.items() if text.lower() in _NOT_A_NUMBER]
    errors = [index for index, text in texts.items() if _SPREADSHEET_ERROR.fullmatch(text)]
    numbers = sum(map(canonical.is_number, answers))
    among_numbers = numbers and numbers + len(marked) + len(errors) == len(answers)
    is_nan = (index for index in marked if texts[index].lower() in ("nan", "<na>"))
    return sorted([*errors, *(is_nan if among_numbers else ())])


def doubtful_answers(answers: list[Any]) -> list[int]:
    """Where null, or a mark such as N/A, stands among numbers. It may be the real answer."""
    marked = [
        index
        for index, each in enumerate(answers)
        if each is None or (isinstance(each, str) and each.lower() in _NOT_A_NUMBER)
    ]
    kinds = {type(each) for each in answers if each is not None}
    numbers = sum(map(canonical.is_number, answers))
    is_uniform = (numbers and numbers + len(marked) == len(answers)) or (
        kinds == {str} and None in answers
    )
    return marked if is_uniform else []
