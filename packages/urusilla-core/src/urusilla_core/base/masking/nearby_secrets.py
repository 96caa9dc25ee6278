"""Masks a value that stands near a secret's name, whatever the syntax between the two.

The syntax is not known, so the value must look like a credential, or be called a `value`.
"""

import re
from collections.abc import Iterator

from urusilla_core.base.masking.scanning import MASK, Edit, stems
from urusilla_core.base.masking.secret_names import is_random, is_secret

_REACH, _MOST_OTHER_WORDS, _LONGEST_VALUE = 200, 4, 8000
_START_OF_NAME = re.compile(r"(?ai)(?:(?:api|access|private|secret|license) )?[a-z0-9_./-]{0,40}\Z")
_END_OF_NAME = re.compile(r"(?ai)[a-z0-9_]{0,16}(?:[ -](?:by|key|token|string|data)\b)?")
# Marks, a terminal's colours, and quotes or line ends in any escaping.
_MARKS = r"""(?: (?:\x1b|\\+(?:u001[bB]|x1b|033|e)) \[[0-9;]*[mK] | &(?:quot|apos|\#\w+);
    | %(?:22|27|20|3[ADad]) | \\+(?:u002[27]|u25[0-7]\w|[nrt]) | [\s"'`\\,;:=|<>(){}\[\]│┃║→] )"""
# A value in quotes may hold any mark. A bare word ends at one that ends a field.
_NEXT_WORD = re.compile(
    rf"""(?x) (?P<marks> (?> {_MARKS} | (?<=\s)[-*+#]+(?=\s) | (?<=<)/ | \*\* )++ )
    (?P<word> (?<=["'`]) [^\s"'`\\]++ (?=\\*["'`])
            | (?> (?!%2[267]|&\#?\w+;) [^\s"'`\\,;:=|<>(){{}}\[\]\x1b] )++
              (?:={{1,2}}(?![\w"'\\]))? )"""
)
_SAYS_WHAT_FOLLOWS = {"value", "default", "current", "secretstring", "plaintext", "stringvalue"}
_SAYS_NOTHING = {
    *("is", "was", "now", "to", "set", "reset", "changed", "as", "be", "will", "has", "been"),
    *("type", "string", "securestring", "str", "text", "sensitive", "true", "false", "key", "name"),
    *(
        "td",
        "th",
        "b",
        "code",
        "strong",
        "span",
        "dt",
        "dd",
        "data",
        "n",
        "ascii",
        "plain",
        "0",
        "7",
    ),
}
_INTRODUCES_OTHERS = ("for", "of", "on")  # as in "the password for the admin account is"
_CREDENTIAL = re.compile(r"(?=.*[A-Za-z])(?=.*(?:[0-9]|[!@#%^&*+].)).{6,}")
_ORDINARY = re.compile(
    r"""(?xi) (?:sha|md|aes|rsa|base|utf|oauth|argon|pbkdf|hs|rs|es|ed|ipv|tls|v|varchar|u?int)
        -?\d[\w.-]{0,12}
    | \d+-?[a-z-]{1,12} | [\d:.tz/+-]+ | [\w.+-]+@[\w-]+\.[\w.]+ | [$%@/~.].*
    | \w+\.(?:[a-z]{2,4}|\w+_\w+)"""
)
_VALUE_FIRST = re.compile(
    r"""(?xi) value \\*["']?[:=]\s*\\*["'] ([^\s"'\\]+) \\*["'],?\s*
    \\*["']?(?:name|key)\\*["']?[:=]\s*\\*["']\Z"""
)


def edits(text: str) -> Iterator[Edit]:
    done = 0
    for start, end in stems(text):
        if start < done:
            continue
        before = _START_OF_NAME.search(text, max(start - 40, 0), start)
        rest = _END_OF_NAME.match(text, end, end + 30)
        begins, ends = before.start() if before else start, rest.end() if rest else end
        name = text[begins:ends]
        if not is_secret(name, "a1B2c3D4e5F6g7H8i9J0"):
            continue
        if (first := _VALUE_FIRST.search(text, max(begins - _REACH, done), begins)) and is_secret(
            name, first[1]
        ):
            yield *first.span(1), MASK
            done = ends
        elif span := _value_after(text, name, ends):
            yield *span, MASK
            done = span[1]


def _value_after(text: str, name: str, start: int) -> tuple[int, int] | None:
    at, other_words, is_announced = start, 0, False
    while at < start + _REACH and (found := _NEXT_WORD.match(text, at, at + _LONGEST_VALUE)):
        marks, word, at = found["marks"], found["word"].rstrip("."), found.end()
        between, lower = text[start : found.start("word")], word.lower().rstrip("=")
        if word in ("REDACTED", "$") or between.count("\n") + between.count("\\n") > 4:
            return None
        if lower in _SAYS_WHAT_FOLLOWS or lower in _SAYS_NOTHING:
            is_announced |= lower in _SAYS_WHAT_FOLLOWS and text[at : at + 1] != " "
            other_words = 0 if lower == "is" else other_words
        elif other_words and ":" not in marks:
            if (other_words := other_words + 1) > _MOST_OTHER_WORDS:
                return None
        elif lower in _INTRODUCES_OTHERS and marks == " ":
            other_words = 1
        else:
            span = found.start("word"), found.start("word") + len(word)
            is_a_field = re.match(r"""\\*["']?\s?:|[(\[=]""", text[at : at + 8]) is not None
            is_value = not is_a_field and _is_the_value(name, word, between, is_announced)
            return span if is_value else None
    return None


def _is_the_value(name: str, word: str, between: str, is_announced: bool) -> bool:
    if _ORDINARY.fullmatch(word) or not is_secret(name, word):
        return False
    is_quoted = between.rstrip("\\").endswith(("'", '"'))
    if is_announced and (is_quoted or between.rstrip().endswith((":", "="))):
        return word.lower() not in ("null", "none")
    if is_random(word):
        return True
    # Past a comma, a line's end or a tag, the next word may as well be the name of another field.
    if re.search(r"[\n;)]|\\n|[\"']>", between) or ("," in between and not name.isupper()):
        return False
    is_set = name.startswith("-") or (name.isupper() and is_quoted and "," not in between)
    return bool(_CREDENTIAL.fullmatch(word)) or (is_set and word.islower() and len(word) > 7)
