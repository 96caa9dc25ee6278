"""What a reply says was used beside its own tokens: hosted tools, and other models."""

from collections import Counter
from typing import NamedTuple

from urusilla_core.chat import shapes
from urusilla_core.chat.types import Response, Usage
from urusilla_core.chat.wire import count, detail, string

WEB_SEARCH, FILE_SEARCH = "web_search", "file_search"
_FREE = ("web_fetch", "tool_search")


class Charges(NamedTuple):
    uses: Counter[str]  # of each hosted tool
    advisors: list[tuple[str, Usage]]  # each model that was consulted, and what it used


def charges_of(response: Response) -> Charges:
    """A tool that we do not know is kept too, so that it cannot pass as free."""
    usage = response.whole_usage or {}
    uses = Counter({kind.removesuffix("_call"): n for kind, n in response.hosted_calls.items()})
    if isinstance(hosted := usage.get("server_tool_use"), dict):
        uses |= Counter({k.removesuffix("_requests"): count(n) or 0 for k, n in hosted.items()})
    for name in ("num_search_queries", "num_sources_used", "audio_tokens"):
        uses[name] = detail(usage, name) or 0
    steps = usage["iterations"] if isinstance(usage.get("iterations"), list) else []
    advisors = [
        (string(step.get("model")) or "", shapes.read_usage(step))
        for step in steps
        if isinstance(step, dict) and step.get("type") not in ("message", "compaction")
    ]
    return Charges(Counter({k: n for k, n in uses.items() if n and k not in _FREE}), advisors)
