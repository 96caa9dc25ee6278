"""Masks a value because of its name, in JSON at any depth of quoting, Python, YAML, XML or a URL.

Data that parsed before still parses.
"""

import re

from urusilla_core.base.redaction import MASK
from urusilla_core.runtime.masking.secret_names import is_secret

_STEM = re.compile(r"pass|pwd|secret|key|token|cookie|credential|authorization")
_REST_OF_NAME = re.compile(
    r"""(?x) ([a-z0-9_-]{0,16}+) (\\*+["'])?
    (?: (?:\]|\*\*)? [ \t]{0,40}+ (?::\ \w{1,12}\ (?==))? (:=|:|=>?(?!=)|>(?=[^<]{1,500}</))
        (?:\*\*\ )? \s{0,40}+ (?:\{\s*+\\*+["']value\\*+["']:\s*+)?
      | ,(?:\s|\\+n){0,40}+\\*+["']value\\*+["']:\s*+ )  # {"name": "DB_PASSWORD", "value": …}"""
)
_START_OF_NAME = re.compile(r"(?:(?:api|access|private|secret) )?[a-z0-9_.-]{0,40}\Z")
_OPENING_QUOTE = re.compile(r"""(\[\s*+(?:\\+n\s*+)?|SecretStr\(|[bru]|"{2}(?="))?(\\*+)(["'`])""")
_NEXT_ITEM = re.compile(r"""\s*+,\s*+(?:\\+n\s*+)?()(\\*+)(["'])""")
_PLAIN_VALUE = re.compile(r"""[^\s"'\\,;&()\[\]{}<>]++""")
# A password may hold any mark, so it ends only at a space or a quote, or where a next field begins.
_BARE_VALUE = re.compile(
    r"""(?x) (?i:(?:basic|bearer|token|apikey)\ )? [^\s"'\\,;&()\[\]{}<>]
    (?: [^\s"'\\,;&)\]}<]++ | [,;&)\]}]++(?![\w .-]{1,40}[=:]|:?[\s"'\\]|:?\Z|\.\w+\() )*+"""
)
_COOKIES = re.compile(r"""[\w.-][^\s"'\\;]*+(?:; ?[\w.-]++=[^\s"'\\;]*+)*+""")
_CALL_OR_INDEX = re.compile(
    r"""[A-Za-z_][\w.]*+[(\[](?:\\*["']|[^\n()\[\]]{0,80}+[()\[\]](?!\w))"""
)
_LONGEST_VALUE = 65_536
_ENOUGH_TO_JUDGE = 200  # or a text of many names and no spaces would be read again for each

_NO_VALUE = {"none", "null", "true", "false", "str", "string", "undefined", ""}


def mask_named(text: str) -> str:
    # Lower case with every character in its place, which str.lower() does not promise.
    lower = text.encode("ascii", "replace").decode().lower()
    pieces, at = [], 0
    for stem in _STEM.finditer(lower):
        if stem.start() < at or not (rest := _REST_OF_NAME.match(lower, stem.end())):
            continue
        before = _START_OF_NAME.search(lower, max(stem.start() - 40, 0), stem.start())
        begins = before.start() if before else stem.start()
        if rest[3] == ">" and text[begins - 1 : begins] not in ("<", ":"):  # an attribute, no tag
            continue
        name = text[begins : rest.end(1)]
        for start, end, mask in _values(text, name, rest):
            pieces += [text[at:start], mask]
            at = end
    return "".join([*pieces, text[at:]])


def _values(text: str, name: str, rest: re.Match[str]) -> list[tuple[int, int, str]]:
    """Where the secrets under this name stand, and what takes the place of each."""
    found, opening = [], _OPENING_QUOTE.match(text, rest.end())
    if not opening:
        return _bare_value(text, name, rest)
    is_list = (opening[1] or "").startswith("[")
    while opening and (end := _closing(text, opening.end(), opening[2], opening[3])) is not None:
        if is_secret(name, text[opening.end() : end]):
            found.append((opening.end(), end, MASK))
        opening = _NEXT_ITEM.match(text, end + len(opening[2]) + 1) if is_list else None
    return found


def _closing(text: str, start: int, escapes: str, quote: str) -> int | None:
    """Each level of quoting doubles the backslashes, and adds one before a quote."""
    quote_or_break = re.compile(rf"(?<!\\)(\\*+){quote}|\n")
    for found in quote_or_break.finditer(text, start, start + _LONGEST_VALUE):
        if found[0] == "\n":
            break
        if len(found[1]) % (2 * len(escapes) + 2) == len(escapes):
            return found.end() - 1 - len(escapes)
    return None


def _bare_value(text: str, name: str, rest: re.Match[str]) -> list[tuple[int, int, str]]:
    if rest[2]:  # after a name in quotes the text is data, whose marks are its own
        pattern = _PLAIN_VALUE
    else:
        pattern = _COOKIES if name.lower().endswith("cookie") else _BARE_VALUE
    value = pattern.match(text, rest.end(), rest.end() + _ENOUGH_TO_JUDGE)
    if not value or not is_secret(name, value[0]):
        return []
    following = text[value.end() : value.end() + 1]
    is_code = _CALL_OR_INDEX.match(text, value.start())
    if value[0].lower() in _NO_VALUE or is_code or "\n" in rest[0]:
        return []
    if rest[3] == ":" and not rest[2] and value[0].isalpha() and following in (" ", ","):  # prose
        return []
    quote = rest[2] or ""  # a number becomes text, in the quotes that its name has
    return [(*(pattern.match(text, rest.end()) or value).span(), f"{quote}{MASK}{quote}")]
