"""Version 1 of scoring and billing, where version 2 differs."""

from typing import Any

_PLAIN_COUNTS = (
    *("prompt_tokens", "completion_tokens", "total_tokens", "prompt_eval_count", "eval_count"),
    *("input_tokens", "output_tokens"),
)
_ANTHROPIC_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")
_DETAILS = {
    "completion_tokens_details": "reasoning_tokens",
    "prompt_tokens_details": "cached_tokens",
}


def usage_as_read(usage: Any, protocol: str) -> Any:
    """The fields of a provider's usage that version 1 looked at."""
    if not isinstance(usage, dict):
        return usage
    names = _PLAIN_COUNTS + _ANTHROPIC_COUNTS * (protocol == "anthropic")
    read = {name: value for name in names if not isinstance(value := usage.get(name), dict)}
    read |= {name: "unreadable" for name in names if name not in read}
    for table, name in _DETAILS.items() if protocol == "openai" else ():
        if isinstance(usage.get(table), dict):
            read[table] = {name: usage[table].get(name)}
    return read
