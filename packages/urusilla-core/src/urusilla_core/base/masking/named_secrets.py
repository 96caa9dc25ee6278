"""Masks a value because of its name, in JSON at any depth of quoting, Python, YAML, XML or a URL.

Data that parsed before still parses.
"""

import re
from collections.abc import Iterator

from urusilla_core.base.masking.scanning import MASK, QUOTED, STEP, Edit, leaves, stems
from urusilla_core.base.masking.secret_names import holds_secrets, is_pair, is_secret

_REST_OF_NAME = re.compile(
    r"""(?aix) ([a-z0-9_-]{0,16}+) (\\*+["'])?
    (?: (?:\]|\*\*)? [ \t]{0,40}+ (?::\ \w{1,12}\ (?==))? (:=|:|=>?(?!=)|>(?=[^<]{1,500}</))
        (?:\*\*\ )? \s{0,40}+ (?:\{\s*+\\*+["']value\\*+["']:\s*+)?
      | (,) (?>\s|\\+n){0,40}+ (?=b?\\*+["'][^"']++["'](?>\s|\\+n)*+[])])  # ("x-api-key", "…")
      | ,(?>\s|\\+n){0,40}+\\*+["']value\\*+["']:\s*+ )  # {"name": "DB_PASSWORD", "value": …}"""
)
_START_OF_NAME = re.compile(r"(?ai)(?:(?:api|access|private|secret) )?[a-z0-9_.-]{0,40}\Z")
_FIRST_ITEM = re.compile(rf'(\[\s*+(?:\\+n\s*+)?|SecretStr\(|[bru]|""(?="))?{QUOTED}')
_NEXT_ITEM = re.compile(rf"\s*+,\s*+(?:\\+n\s*+)?{QUOTED}")
_OBJECT = re.compile(r"\{|\[(?=(?>\s|\\+n)*+\{)")
_YAML_BLOCK = re.compile(r"[ \t]*+([|>][-+\d]{0,2})?[ \t]*+\r?(?=\n)")
_YAML_LINE = re.compile(r"\s*\n( *+)((?:- +)?(?:[\w.-]++:(?: +|(?=\r?\n)))?)([^\r\n]*+)")
_PLAIN_VALUE = re.compile(r"""[^\s"'\\,;&()\[\]{}<>]++""")
# A password may hold any mark, so it ends only at a space or a quote, or where a next field begins.
_BARE_VALUE = re.compile(
    r"""(?x) (?i:(?:basic|bearer|token|apikey)\ )? [^\s"'\\,;&()\[\]{}<>\x1b]
    (?> [^\s"'\\,;&)\]}<\x1b]++ | [,;&)\]}]++(?![\w .-]{1,40}[=:]|:?[\s"'\\]|:?\Z|\.\w+\() )*+"""
)
_COOKIES = re.compile(r"""[\w.-][^\s"'\\;]*+(?>; ?[\w.-]++=[^\s"'\\;]*+)*+""")
_CALL_OR_INDEX = re.compile(
    r"""[A-Za-z_][\w.]*+[(\[](?:\\*["']|[^\n()\[\]]{0,80}+[()\[\]](?!\w))"""
)
_IN_A_URL = re.compile(r"(?i)(?:[?&]|&amp;)(?:key|sig|(?:x-\w+-)?signature)\Z")
_ENOUGH_TO_JUDGE = 200  # or a text of many names and no spaces would be read again for each

_VARIABLE = re.compile(
    r"\$[({]?[A-Za-z_]+[)}]?|\$|%[A-Z_]+%|\*+|(?:self|args|settings|config|os|env)\.[\w.]+"
)
_NO_VALUE = {"none", "null", "true", "false", "str", "string", "undefined", ""}


def edits(text: str) -> Iterator[Edit]:
    done = 0
    for start, end in stems(text):
        if start < done or not (rest := _REST_OF_NAME.match(text, end, end + STEP)):
            continue
        before = _START_OF_NAME.search(text, max(start - 40, 0), start)
        begins = before.start() if before else start
        if rest[3] == ">" and text[begins - 1 : begins] not in ("<", ":"):  # an attribute, no tag
            continue
        for edit in _values(text, begins, rest):
            yield edit
            done = edit[1]


def in_blocks(text: str) -> Iterator[Edit]:
    """Only those in the lines below a name."""
    return (edit for edit in edits(text) if text[text.rfind("\n", 0, edit[0]) + 1] == " ")


def _values(text: str, begins: int, rest: re.Match[str]) -> Iterator[Edit]:
    """The secrets under the name that begins here."""
    name, at = text[begins : rest.end(1)], rest.end()
    if rest[3] == "=" and _IN_A_URL.search(text, max(begins - 5, 0), rest.end(1)):
        name = "api_key"
    block = _YAML_BLOCK.match(text, rest.end(3), at + STEP) if rest[3] == ":" else None
    if holds_secrets(name) and _OBJECT.match(text, at, at + STEP):
        yield from (edit for _, edit in leaves(text, at + 1, rest[2] or ""))
    elif (
        block and not rest[2] and (is_secret(name, "a1b2c3d4") if block[1] else holds_secrets(name))
    ):
        yield from _indented(text, begins, block)
    elif item := _FIRST_ITEM.match(text, at, at + STEP):
        is_list = (item[1] or "").startswith("[")
        while item:
            if (is_pair if rest[4] else is_secret)(name, item["text"]):
                yield *item.span("text"), MASK
            item = _NEXT_ITEM.match(text, item.end(), item.end() + STEP) if is_list else None
    elif not rest[4]:
        yield from _bare_value(text, name, rest)


def _indented(text: str, begins: int, block: re.Match[str]) -> Iterator[Edit]:
    """YAML's lines below a name: all of a text, or the values of a mapping."""
    indent, at = begins - text.rfind("\n", max(begins - STEP, 0), begins) - 1, block.end()
    while (line := _YAML_LINE.match(text, at, at + STEP)) and len(line[1]) > indent:
        at = line.end()
        if block[1] or line[3].strip("|>+- "):
            yield line.start(2 if block[1] else 3), line.start() + len(line[0].rstrip()), MASK


def _bare_value(text: str, name: str, rest: re.Match[str]) -> list[Edit]:
    if rest[2]:  # after a name in quotes the text is data, whose marks are its own
        pattern = _PLAIN_VALUE
    else:
        pattern = _COOKIES if name.lower().endswith("cookie") else _BARE_VALUE
    value = pattern.match(text, rest.end(), rest.end() + _ENOUGH_TO_JUDGE)
    if not value or not is_secret(name, value[0]):
        return []
    following = text[value.end() : value.end() + 1]
    is_code = _CALL_OR_INDEX.match(text, value.start(), value.end() + _ENOUGH_TO_JUDGE)
    if (
        value[0].lower() in _NO_VALUE
        or is_code
        or "\n" in rest[0]
        or _is_a_variable(name, value[0])
    ):
        return []
    is_a_word = value[0].isalpha() or (value[0].isdigit() and len(value[0]) < 3)
    if rest[3] == ":" and not rest[2] and is_a_word and following in (" ", ","):  # prose
        return []
    quote = rest[2] or ""  # a number becomes text, in the quotes that its name has
    return [
        (
            *(pattern.match(text, rest.end(), rest.end() + STEP) or value).span(),
            f"{quote}{MASK}{quote}",
        )
    ]


def _is_a_variable(name: str, value: str) -> bool:
    """As in `connect(api_key=api_key)`, where code only passes a secret on."""
    last_word = re.split(r"[._-]", name)[-1]
    is_named_alike = re.fullmatch(r"[A-Za-z_.]+", value) and value.endswith(
        (last_word, f"_{last_word.upper()}")
    )
    return bool(is_named_alike or _VARIABLE.fullmatch(value))
