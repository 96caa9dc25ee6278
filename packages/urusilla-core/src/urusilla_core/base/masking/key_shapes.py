"""Masks what is a credential by its shape, whatever it is called."""

import re
from collections import Counter
from typing import NamedTuple

from urusilla_core.base.masking.scanning import MASK
from urusilla_core.base.masking.secret_names import is_random

# A word starts here. In JSON text, the letter of an escape such as \n may come before it.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrtbf])|(?<=\\u[0-9a-fA-F]{4}))"
_PLAIN_WORD = r"[a-z]{1,15}(?:[.,;]? \w|\.(?!\S))"  # as in "the bearer presented it"
_SLUG = r"(?:(?:[a-z]{1,14}|[a-z0-9]{1,4})-)+(?:[a-z]{1,14}|[0-9]{1,4})(?![\w*-])"
_PEM = "-----{} [A-Z ]{{0,40}}PRIVATE KEY(?: BLOCK)?-----"
_BEGIN, _END = _PEM.format("BEGIN"), _PEM.format("END")
_BASE64 = "[A-Za-z0-9+/=]"
_ARGUMENT = r"""(?![$<\[-])[^\s"'\\]{3,200}"""


class _Shape(NamedTuple):
    marks: tuple[str, ...]  # it holds one of these, and most texts hold none
    pattern: re.Pattern[str]  # what it has in its one group is kept


def _shape(marks: str, pattern: str) -> _Shape:
    return _Shape(tuple(marks.split("|")), re.compile(pattern, re.ASCII))


def _prefixed(prefixes: str, rest: str) -> _Shape:
    return _shape(prefixes, rf"{_START}()(?:{prefixes.replace('.', '[.]')}){rest}")


_SHAPES = {
    # Up to its last line, or where that is missing, for as long as lines of base64 follow.
    "private key": _shape(
        "-----BEGIN",
        rf"(){_BEGIN}(?:(?>\n|\\+[rn])++[^\s-]++\s*+{_END}"
        rf"|(?:(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]*+|\\+[rn]|[^A-Za-z]{{1,16}}?(?={_BASE64}{{20}})"
        rf"|\s)*?{_BASE64}{{20,}}+(?>(?:\\+[rn]|[^A-Za-z]){{1,16}}?{_BASE64}{{20,}}+)*+"
        rf"(?:[^-]{{0,100}}+{_END})?)",
    ),
    "bearer value": _shape(
        "earer |EARER ", rf"{_START}((?i:bearer) )(?!{_PLAIN_WORD})[A-Za-z0-9._~+/=-]{{8,}}"
    ),
    "API key": _prefixed("sk-", rf"(?!{_SLUG})[A-Za-z0-9_*-]{{8,}}"),
    "GitHub key": _prefixed("ghp_|gho_|ghu_|ghs_|ghr_|github_pat_", r"\w{16,}"),
    "Stripe key": _prefixed("sk_live_|sk_test_|rk_live_|rk_test_|whsec_", "[A-Za-z0-9]{10,}"),
    "Slack key": _shape("xox|xapp-", rf"{_START}()(?:xox[a-z]|xapp)-[A-Za-z0-9-]{{10,}}"),
    "webhook": _shape(
        "hooks.slack|/webhooks/|/bot",
        r"(hooks\.slack\.com/services/|/api/webhooks/\d+/|/bot\d+:)[\w/-]{20,}",
    ),
    "AWS key": _prefixed("AKIA|ASIA|ABIA|ACCA", "[A-Z0-9]{16}(?![A-Za-z0-9])"),
    "Google key": _prefixed("AIza|GOCSPX-|ya29.", r"[\w.-]{19,}[\w-]"),
    "other vendor's key": _prefixed(
        "hf_|gsk_|npm_|glpat-|xai-|dapi|shpat_|dop_v1_|pplx-|lsv2_pt_", "[A-Za-z0-9]{20,}"
    ),
    "JWT": _shape("eyJ", rf"(?<![_-]){_START}()eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]*+"),
    "URL password": _shape(
        "://", r"""(://[^\s/:"]{0,256}:)(?!\[REDACTED\]|\d+\?|\$\{)[^\s/"]{1,256}(?=@)"""
    ),
    "connection's password": _shape(
        "@tcp(|@//|@unix(", r"""((?<=\w)[:/])[^\s/:"\[]{3,256}(?=@(?:tcp\(|unix\(|//))"""
    ),
    "password file": _shape(
        ":5432:|:$", r"(:5432:[\w*-]+:[\w*-]+:|(?<=\w):(?=\$\w{1,6}\$\S{20}))[^\s\"'\\:\[]+"
    ),
    "command's password": _shape(
        " -p| -P| -a | -u | -w | --user",
        r"(\b(?:(?:mysql|mariadb)\w*\b[^\n|;]{0,200}? -p"
        r"|(?:sshpass|login|mongo\w*|7z|unzip|sqlcmd)\b[^\n|;]{0,200}? -[pP] ?"
        r"|redis-cli\b[^\n|;]{0,200}? -a |ldap\w+\b[^\n|;]{0,200}? -w "
        r"|curl\b[^\n|;]{0,400}? (?:-u|--user) \\*[\"']?[^\s:]*:)\\*[\"']?)" + _ARGUMENT,
    ),
}

_KINDS = {mark: kind for kind, shape in _SHAPES.items() for mark in shape.marks}

_SHORTEST_RANDOM, _LONGEST_RANDOM = 28, 256  # a longer run of base64 is a file
_AS_X = bytes(
    ord("x") if chr(n).isascii() and (chr(n).isalnum() or chr(n) in "+/_-") else 32
    for n in range(256)
)
_RUN = re.compile(
    rf"(?<!\\)(?<![\w+/-])[\w+/-]{{{_SHORTEST_RANDOM},}}+=*+|(?<=\\[nrt])[\w+/-]{{{_SHORTEST_RANDOM},}}+=*+",
    re.ASCII,
)
_PUBLIC_NAME = (
    r"(?:(?<![a-z])(?:ids?|uid|ref)|(?<=[a-z])(?-i:Ids?|IDs?)|page_?token|next_?token|cursor|sha\d*"
    r"|hash|digest|etag|checksum|integrity|fingerprint|nonce|signature|address|public_?key|base64)"
)
_AFTER_A_PUBLIC_NAME = re.compile(rf"(?i){_PUBLIC_NAME}\W{{1,24}}\Z|://\S*(?<![=:])\Z|\bssh-\w+ \Z")
_IS_PUBLIC_NAME = re.compile(rf"(?i){_PUBLIC_NAME}\Z")
_PUBLIC_START = re.compile(
    r"(?:call|\w*toolu|chatcmpl|msg|resp|req|run|thread|asst|file|fc|rs|cs|pi|ch|cus|sub|in|evt"
    r"|container|cntr|pk|sha\d+)[_-]|0x|/"
)
_FILE = re.compile(rf"data:[\w/+.-]+;base64,|{_BASE64}{{{_LONGEST_RANDOM}}}")


def is_a_file(value: str) -> bool:
    return bool(_FILE.match(value))


def is_an_id(name: str, value: str) -> bool:
    """Whether it is one random word under a name such as `id`, and has no key's shape."""
    is_one_word = _IS_PUBLIC_NAME.search(name) and _RUN.fullmatch(value[: _LONGEST_RANDOM + 1])
    return (
        bool(is_one_word) and len(value) <= _LONGEST_RANDOM and _shaped(value, Counter()) == value
    )


def masked(text: str, found: Counter[str]) -> str:
    """`found` counts what was masked, by its kind."""

    def judged(run: re.Match[str]) -> str:
        if not _is_a_key(run):
            return run[0]
        found["random string"] += 1
        return MASK

    text = _shaped(text, found)
    has_a_long_run = b"x" * _SHORTEST_RANDOM in text.encode().translate(_AS_X)
    return _RUN.sub(judged, text) if has_a_long_run else text


def _shaped(text: str, found: Counter[str]) -> str:
    for kind in dict.fromkeys(_KINDS[mark] for mark in filter(text.__contains__, _KINDS)):
        text, count = _SHAPES[kind].pattern.subn(rf"\1{MASK}", text)
        found.update([kind] * count)
    return text


def _is_a_key(run: re.Match[str]) -> bool:
    """Digests and ids in hexadecimal have letters of one case only, and so stay."""
    word, before = run[0], run.string[max(run.start() - 4000, 0) : run.start()]
    if len(word) > _LONGEST_RANDOM or _PUBLIC_START.match(word):
        return False
    body = max(re.split("[/_-]", word), key=len)
    has_both_cases = body != body.lower() and body != body.upper()
    is_in_a_certificate = before.rfind("-----BEGIN") > before.rfind("-----END")
    return (
        has_both_cases
        and (is_random(word) or (len(body) >= _SHORTEST_RANDOM and is_random(body)))
        and not (is_in_a_certificate or _AFTER_A_PUBLIC_NAME.search(before[-200:]))
    )
