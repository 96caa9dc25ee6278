"""Masks credentials in text and in JSON documents."""

import re
from collections.abc import Iterable
from typing import Any

MASK = "[REDACTED]"

_INLINE_SECRETS = {
    "private key": re.compile(
        r"-----BEGIN [A-Z ]{0,40}PRIVATE KEY-----.*?(?:-----END [A-Z ]{0,40}PRIVATE KEY-----|\Z)",
        re.DOTALL,
    ),
    "bearer value": re.compile(r"(?<=\b[Bb][Ee][Aa][Rr][Ee][Rr] )[A-Za-z0-9._~+/=-]{8,}"),
    "API key": re.compile(r"(?<![A-Za-z0-9])sk-[A-Za-z0-9_*-]{8,}"),
    "GitHub key": re.compile(r"\b(?:gh[pousr]_|github_pat_)[A-Za-z0-9_]{16,}"),
}
_URL_PASSWORD = re.compile(r"(://[^\s/:@\"]{0,256}:)(?!\[REDACTED\]@)[^\s/@\"]{1,256}@")
_SECRET_NAME = re.compile(
    r"(?:authorization|cookie|password|passwd|secret|token|(?:api|private|secret|access)[-_]?key)$",
    re.IGNORECASE,
)
_REASONING = re.compile(r"<(think|thinking)>.*?(?:</\1>|\Z)", re.DOTALL)


def mask_known(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def mask_text(text: str) -> tuple[str, list[str]]:
    """`text` without anything shaped like a credential, and the kinds that were found."""
    found = []
    for kind, pattern in _INLINE_SECRETS.items():
        text, count = pattern.subn(MASK, text)
        found += [kind] * count
    text, count = _URL_PASSWORD.subn(rf"\1{MASK}@", text)
    return text, found + ["URL password"] * count


def for_publication(text: str) -> tuple[str, list[str]]:
    """As `mask_text`, with reasoning traces left out too."""
    text, traces = _REASONING.subn("", text)
    text, found = mask_text(text)
    return text, ["reasoning trace"] * traces + found


def mask_document(value: Any, path: str = "$", secret: bool = False) -> tuple[Any, list[str]]:
    """A masked copy of a JSON value, and the paths that changed. Numbers are never touched."""
    if isinstance(value, str):
        masked = MASK if secret and value else mask_text(value)[0]
        return masked, [path] if masked != value else []
    changed: list[str] = []
    if isinstance(value, list):
        items = []
        for index, item in enumerate(value):
            item, paths = mask_document(item, f"{path}[{index}]", secret)
            items.append(item)
            changed += paths
        return items, changed
    if isinstance(value, dict):
        fields: dict[str, Any] = {}
        for key, item in value.items():
            name = mask_text(key)[0]
            if name != key:
                name += str(len(fields))  # two masked keys must not become one
                changed.append(f"{path}.{name}")
            named_secret = bool(_SECRET_NAME.search(key))
            fields[name], paths = mask_document(item, f"{path}.{name}", named_secret)
            changed += paths
        return fields, changed
    return value, changed
