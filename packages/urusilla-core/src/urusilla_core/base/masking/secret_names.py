"""Which names say that their value is a credential."""

import re
from functools import lru_cache
from typing import Any

from urusilla_core.base.masking.scanning import MASK

_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[._ /-]+")
_SUFFIX = (
    r"s?(?:_c|_?(?:hash|value|confirm(?:ation)?|[0-9]|plain|new|old|base|b64"
    r"|prod(?:uction)?|live|dev|test|staging))?\Z"
)
_ALWAYS = re.compile(
    r"(?:pass_?(?:word|wort|wd|phrase|code)|pwd|secret|psk|identified_by"
    r"|(?:db|user|admin|root|smtp|(?<!e)mail|require|ssh|store|key|pg)_?(?:pass|pw)"
    r"|(?:api|private|secret|access|auth|signing|encryption|master|subscription)_?key"
    r"|(?:access|auth|api|refresh|bearer|session|secret|private|jwt|csrf|personal"
    rf"|(?<![a-z])(?:id|bot))_?token){_SUFFIX}"
)
_NEVER = re.compile(
    r"(?:page|paging|pagination|next|prev(?:ious)?|continuation|resumption|cursor|sync)_?token\Z"
    r"|\A(?:has|is|needs|requires?|uses?)_|prior_authorization|(?:sort|partition|foreign)_key\Z"
)
_IF_IT_LOOKS_SECRET = re.compile(
    r"(?:token|cookies?|credentials?|authorization|(?:\A|_)(?:pass|pw|auth|creds?)|_pat"
    r"|(?:account|client|app|application|license|tls|ssl|ssh|shared)_?key(?:_data)?)\Z"
)
_VARIABLE_FOR_A_KEY = re.compile(r"[A-Z0-9_]+_KEY")
_NAMES_A_THING = re.compile(
    r"(?:cache|idempotency|object|s3|row|primary|range|hash|routing|message|issue|project|public"
    r"|dedup\w*|lookup|unique|item|entity|record|event|group|parent|file)_key\Z"
)
_RUNS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# A path, a file's name or words that are joined, such as a model's name.
_WORDS = re.compile(
    r"[~./]*(?:(?:[A-Za-z][a-z]*|[A-Z]+|[0-9]+[a-z]?)[0-9]{0,2}(?:[./_-]|\Z)){2,40}"
)
_HTTP_HEADER = re.compile(r"(?i)x-|[\w-]*(?:api-key|subscription-key|authorization|cookie)")
_PUBLIC = re.compile(r"0x[0-9a-fA-F]{40}|[0-9.:T-]{1,19}")  # a contract's address, a count, a date


@lru_cache(maxsize=1024)
def _in_words(name: str) -> str:
    return _WORD_BREAK.sub("_", name).strip("_").lower()


def is_secret(name: str, value: str) -> bool:
    """A `password` is always one. A `token` may be a currency, so its value must look like one."""
    words = _in_words(name[-60:])
    if value == MASK or not value or _NEVER.search(words):
        return False
    if words in ("pwd", "oldpwd") and value.startswith("/"):  # the working directory
        return False
    if _ALWAYS.search(words):
        return True
    if _IF_IT_LOOKS_SECRET.search(words):
        return _looks_secret(value[:1000])
    if _VARIABLE_FOR_A_KEY.fullmatch(name) and len(value) >= 20 and not _WORDS.fullmatch(value):
        return _looks_secret(value[:1000])
    # Most keys only name a row or a file.
    is_a_key = words.endswith("_key") and not _NAMES_A_THING.search(words)
    return is_a_key and len(value) >= 12 and is_random(value[:1000])


def is_random(value: str) -> bool:
    """Whether it changes between digits, small letters and capitals as no word or name does."""
    if " " in value or _UUID.fullmatch(value):
        return False
    runs = _RUNS.findall(value)
    letters = sum(map(len, runs))
    return letters >= 8 and letters / len(runs) < 2.7 and not all(map(str.isdigit, runs))


def is_pair(name: Any, value: Any) -> bool:
    """Only HTTP's names count, or ["password", "email"] would be a pair."""
    is_text = isinstance(name, str) and isinstance(value, str)
    return is_text and bool(_HTTP_HEADER.match(name[:60])) and is_secret(name, value)


def is_header(row: list[Any]) -> bool:
    """Whether these are the names of a table's columns, and one of them may hold secrets."""
    if not all(isinstance(name, str) and len(name) < 200 and name.count(" ") < 3 for name in row):
        return False
    names = [name for name in row if name]
    is_table = len(names) > 1 and not is_pair(names[0], names[1])
    return is_table and any(is_secret(name, "a1b2c3d4") for name in names)


def holds_secrets(name: str) -> bool:
    return _in_words(name[-60:]).rpartition("_")[2] == "secrets"


def _looks_secret(value: str) -> bool:
    if _PUBLIC.fullmatch(value):
        return False
    if re.match(r"(?i)(?:basic|bearer|token|apikey) \S|[\w-]+=\S", value):
        return True
    if value.startswith(("/", "./", "~/", "http://", "https://")) and _is_a_place(value):
        return False
    return " " not in value and len(value) >= (8 if re.search(r"[0-9]", value) else 16)


def _is_a_place(value: str) -> bool:
    return bool(_WORDS.fullmatch(value.partition("://")[2] or value))
