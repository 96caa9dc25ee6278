"""Masks a value because of its name, in JSON at any depth of quoting, Python, YAML or a URL.

Data that parsed before still parses.
"""

import re

from urusilla_core.redaction import MASK

_STEM = re.compile(r"pass|pwd|secret|key|token|cookie|credential|authorization")
_REST_OF_NAME = re.compile(r"""([a-z0-9_-]{0,16}+)(\\*+["'])?[ \t]{0,8}+(:|=>?(?!=))\s{0,40}+""")
_START_OF_NAME = re.compile(r"[a-z0-9_.-]{0,40}\Z|\Z")
_OPENING_QUOTE = re.compile(r"""(\[\s*+(?:\\+n\s*+)?|SecretStr\(|b)?(\\*+)(["'])""")
_NEXT_ITEM = re.compile(r"""\s*+,\s*+(?:\\+n\s*+)?()(\\*+)(["'])""")
_BARE_VALUE = re.compile(r"""(?i:(?:basic|bearer) )?[^\s"'\\,;&()\[\]{}<>]++""")
_LONGEST_VALUE = 8192

_ALWAYS = re.compile(
    r"(?:pass(?:word|wd|phrase|code)|pwd|secret|(?:db|user|admin|smtp|mail)pass"
    r"|(?:api|private|secret|access|auth|signing|encryption|account|master|client)key"
    r"|(?:access|auth|api|refresh|id|bearer|session|bot|secret|private|jwt|csrf|personal)token)"
    r"s?(?:hash|value|confirm(?:ation)?|[0-9])?\Z"
)
_NEVER = re.compile(
    r"(?:page|paging|pagination|next|prev(?:ious)?|continuation|cursor|sync)token\Z"
)
_IF_IT_LOOKS_SECRET = re.compile(r"(?:token|cookies?|credentials?|authorization|\Apass)\Z")
_PUBLIC = re.compile(r"0x[0-9a-fA-F]{40}|[0-9.:T-]{1,19}")  # a contract's address, a count, a date
_NO_VALUE = {"none", "null", "true", "false", "str", "string", "undefined", ""}


def is_secret(name: str, value: str) -> bool:
    """A `password` is always one. A `token` may be a currency, so its value must look like one."""
    name = re.sub(r"[_. -]", "", name.lower())
    if value == MASK or not value or _NEVER.search(name):
        return False
    if _ALWAYS.search(name):
        return True
    return bool(_IF_IT_LOOKS_SECRET.search(name)) and _looks_secret(value)


def _looks_secret(value: str) -> bool:
    if _PUBLIC.fullmatch(value):
        return False
    if re.match(r"(?i)(?:basic|bearer|token) \S|[\w-]+=\S", value):
        return True
    return " " not in value and len(value) >= (8 if re.search(r"[0-9]", value) else 16)


def mask_named(text: str) -> str:
    # Lower case with every character in its place, which str.lower() does not promise.
    lower = text.encode("ascii", "replace").decode().lower()
    pieces, at = [], 0
    for stem in _STEM.finditer(lower):
        if stem.start() < at or not (rest := _REST_OF_NAME.match(lower, stem.end())):
            continue
        before = _START_OF_NAME.search(lower, max(stem.start() - 40, 0), stem.start())
        name = lower[before.start() if before else stem.start() : rest.end(1)]
        if name == "key" and lower.endswith("api ", 0, stem.start()):
            name = "apikey"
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
    window = text[start : start + _LONGEST_VALUE]
    for found in re.finditer(rf"(?<!\\)(\\*+){quote}|\n", window):
        if found[0] == "\n":
            break
        if len(found[1]) % (2 * len(escapes) + 2) == len(escapes):
            return start + found.end() - 1 - len(escapes)
    return None


def _bare_value(text: str, name: str, rest: re.Match[str]) -> list[tuple[int, int, str]]:
    if not (value := _BARE_VALUE.match(text, rest.end())) or not is_secret(name, value[0]):
        return []
    following = text[value.end() : value.end() + 1]
    if value[0].lower() in _NO_VALUE or following in ("(", "[") or "\n" in rest[0]:  # code
        return []
    if rest[3] == ":" and not rest[2] and value[0].isalpha() and following in (" ", ","):  # prose
        return []
    quote = rest[2] or ""  # a number becomes text, in the quotes that its name has
    return [(value.start(), value.end(), f"{quote}{MASK}{quote}")]
