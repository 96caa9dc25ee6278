"""Gives a type to text from a spreadsheet cell, and never guesses where locales differ."""

import re
from typing import Any

from urusilla_core import canonical
from urusilla_core.canonical import NUMBER, scalar

_SPACES = " \u00a0\u202f'\u2019"
_GROUPED = {
    "1,234.5": re.compile(rf"-?[1-9][0-9]{{0,2}}([,{_SPACES}][0-9]{{3}})+(\.[0-9]+)?"),
    "1.234,5": re.compile(
        rf"-?(0|[1-9][0-9]*|[1-9][0-9]{{0,2}}([.{_SPACES}][0-9]{{3}})+)(,[0-9]+)?"
    ),
}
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
            if re.match(r'\{\s*"|\[\s*["{]', text):
                raise ValueError(f"a cell holds broken JSON ({error})") from None
    return text


def answer(text: str, numbers: str | None, *, decimal_commas: bool = False) -> Any:
    """An expected value. `decimal_commas` says that the file looks like such a locale's."""
    if formula := _TEXT_FORMULA.fullmatch(text):
        return formula[1]
    if numbers == "text":
        return text
    if re.match(r"\{\s*['\u201c]|\[\s*['\u201c]", text):
        raise ValueError('the answer is not JSON: it needs straight double quotes (")')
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
