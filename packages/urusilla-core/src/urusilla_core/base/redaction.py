"""Masks credentials in text and in JSON documents."""

import re
from collections.abc import Iterable
from typing import Any

MASK = "[REDACTED]"

# A word starts here. In JSON text, the letter of an escape such as \n may come before it.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrtbf])|(?<=\\u[0-9a-fA-F]{4}))"
_SECRET_WORD = (
    "authorization|cookies?|credentials?|passwords?|passwd|secrets?|token"
    "|(?:api|private|secret|access)[-_ ]?keys?"
)
_PLAIN_WORD = r"[a-z]{1,15}(?:[.,;]? \w|\.(?!\S))"  # as in "the bearer presented it"
# What a pattern has in its one group is kept.
_KEY_SHAPES = {
    "private key": re.compile(
        r"()-----BEGIN [A-Z ]{0,40}PRIVATE KEY-----.*?(?:-----END [A-Z ]{0,40}PRIVATE KEY-----|\Z)",
        re.DOTALL,
    ),
    "bearer value": re.compile(rf"{_START}((?i:bearer) )(?!{_PLAIN_WORD})[A-Za-z0-9._~+/=-]{{8,}}"),
    "API key": re.compile(rf"{_START}()sk-[A-Za-z0-9_*-]{{8,}}"),
    "GitHub key": re.compile(rf"{_START}()(?:gh[pousr]_|github_pat_)[A-Za-z0-9_]{{16,}}"),
    "Stripe key": re.compile(rf"{_START}()(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{{10,}}"),
    "Slack key": re.compile(rf"{_START}()(?:xox[a-z]|xapp)-[A-Za-z0-9-]{{10,}}"),
    "Slack webhook": re.compile(r"(hooks\.slack\.com/services/)[A-Za-z0-9/]{20,}"),
    "AWS key": re.compile(rf"{_START}()(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{{16}}(?![A-Za-z0-9])"),
    "Google key": re.compile(
        rf"{_START}()(?:AIza|GOCSPX-|ya29\.)[A-Za-z0-9_.-]{{19,}}[A-Za-z0-9_-]"
    ),
    "other vendor's key": re.compile(rf"{_START}()(?:hf_|gsk_|npm_|glpat-|xai-)[A-Za-z0-9]{{20,}}"),
    "JWT": re.compile(rf"(?<![_-]){_START}()eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]*+", re.ASCII),
    "URL password": re.compile(
        r"(://[^\s/:@\"]{0,256}:)(?!\[REDACTED\]|\d+\?)[^\s/\"]{1,256}(?=@)"
    ),
}
# Each shape above holds one of these, and most texts hold none.
_KEY_MARKS = re.compile(
    r"-----BEGIN|[Bb]earer |BEARER |sk-|gh[pousr]_|github_pat_|[sr]k_|whsec_|xox|xapp-|hooks\.slack"
    r"|A[KSBC][IC]A|AIza|GOCSPX|ya29|hf_|npm_|glpat-|xai-|eyJ|://[^\s/:@\"]{0,256}:"
)
_INLINE_SECRETS = _KEY_SHAPES | {
    "named secret": re.compile(
        rf"((?:{_SECRET_WORD})\\?[\"']? ?[:=] ?\\?[\"']?(?:basic )?)"
        r"(?!(?:none|null|true|false)[\]})]+(?![^\s\"'\\,]))"  # no value, and brackets
        r"[^\s\"'\\,;&\[{]{8,}",
        re.IGNORECASE,
    ),
}
_SECRET_NAME = re.compile(rf"(?:{_SECRET_WORD})(?-i:(?![a-z]))", re.IGNORECASE)
# Names that speak of a secret or of tokens, and hold no secret.
_ABOUT_A_SECRET = re.compile(
    r"_(?:refs|env|sha256|uri|basis|by_hop|patterns_applied|ledger|accounting|usage)$"
)
_THOUGHT = "think|thinking|thought|reasoning"
_REASONING = re.compile(rf"(?is)[<\[]({_THOUGHT})[>\]].*?(?:[<\[]/\1[>\]]|\Z)")
# A chat template may have opened the tag, so a lone closing tag ends a trace too.
END_OF_REASONING = (
    rf"[<\[\u25c1]\|?(?:/|end_of_|end_)(?:\w{{1,12}}:)?(?:{_THOUGHT})\|?[>\]\u25b7]"
    r"|<\|channel\|>final[^{]{0,40}?<\|message\|>|<channel\|>|assistantfinal"
)
_UNOPENED_REASONING = re.compile(rf"(?is)\A.*(?:{END_OF_REASONING})")


def mask_known(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def mask_text(text: str) -> tuple[str, list[str]]:
    """`text` without anything shaped like a credential, and the kinds that were found."""
    found = []
    for kind, pattern in _INLINE_SECRETS.items():
        text, count = pattern.subn(rf"\1{MASK}", text)
        found += [kind] * count
    return text, found


def mask_keys(text: str) -> str:
    """`text` without what has the shape of a key, whatever it is called."""
    if _KEY_MARKS.search(text):
        for pattern in _KEY_SHAPES.values():
            text = pattern.sub(rf"\1{MASK}", text)
    return text


def for_publication(text: str) -> tuple[str, list[str]]:
    """As `mask_text`, with reasoning traces left out too."""
    text, traces = _REASONING.subn("", text)
    text, unopened = _UNOPENED_REASONING.subn("", text)
    text, found = mask_text(text)
    return text, ["reasoning trace"] * (traces + unopened) + found


def mask_document(document: Any, root: str = "$") -> tuple[Any, list[str]]:
    """A masked copy of a JSON value, and the paths that changed. Numbers are never touched."""
    changed: list[str] = []

    def copy(value: Any, path: str, secret: bool) -> Any:
        if isinstance(value, str):
            masked = MASK if secret and value else mask_text(value)[0]
            if masked != value:
                changed.append(path)
            return masked
        if isinstance(value, list):
            return [copy(item, f"{path}[{index}]", secret) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        fields: dict[str, Any] = {}
        for key, item in value.items():
            name = mask_text(key)[0]
            if name != key:
                name += str(len(fields))  # two masked keys must not become one
                changed.append(f"{path}.{name}")
            is_secret = (secret or _SECRET_NAME.search(key)) and not _ABOUT_A_SECRET.search(key)
            fields[name] = copy(item, f"{path}.{name}", bool(is_secret))
        return fields

    return copy(document, root, False), changed
