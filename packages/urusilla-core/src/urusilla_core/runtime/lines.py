"""What a recording's lines hold. A call's figures come first, and its text only if that is kept."""

import hashlib
import os
import time
import zlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from urusilla_core.base import canonical
from urusilla_core.base.masking import masked
from urusilla_core.chat import Body, Message, openai
from urusilla_core.chat.types import definitions_text
from urusilla_core.runtime import originals
from urusilla_core.runtime.calls import LoggedCall, without_times
from urusilla_core.runtime.masking import masked_message
from urusilla_core.runtime.rollout import Conversation, Rewrite, Scope

TRAFFIC_FORMAT = "urusilla-lab-traffic/1"
OUTCOME_FORMAT = "urusilla-lab-outcome/1"
FAILURE_FORMAT = "urusilla-lab-failure/1"

WhyNoText = Literal["not-asked-for", "too-large", "slow-reader", "unreadable"]
_CHARACTERS_A_TOKEN = 4
_PRICED_SETTINGS = ("service_tier", "speed", "prompt_cache_retention")


def labels(conversation: Conversation | None) -> Body:
    def safe(name: str) -> str:
        """An id that looks like a key is replaced by its digest, so that two stay apart."""
        name = canonical.as_unicode(name)
        return name if masked(name) == name else hashlib.sha256(name.encode()).hexdigest()[:16]

    if conversation is None:
        return {}
    labels: Body = {"conversation": safe(conversation.id)}
    if conversation.task_id is not None:
        labels["task_id"] = safe(conversation.task_id)
    if shares := dict(conversation.shares):
        labels["side"] = conversation.side
        labels |= {"share": min(shares.values()), "policy": "+".join(sorted(shares))}
    return labels


def outcome(conversation: Conversation) -> Body:
    at = datetime.now(UTC).isoformat(timespec="microseconds")
    return {
        "format": OUTCOME_FORMAT,
        "at": at,
        **labels(conversation),
        "success": conversation.success,
    }


def figures(call: LoggedCall, framework: str | None, scope: Scope) -> Body:
    """With no word of the request or the reply."""
    at = datetime.fromtimestamp(call.at or time.time(), UTC)
    fields: Body = {
        "format": FAILURE_FORMAT if call.failure else TRAFFIC_FORMAT,
        "id": os.urandom(8).hex(),
        "at": at.isoformat(timespec="microseconds"),
        "framework": framework,
        "agent": masked(scope.agent or call.agent),
        **labels(scope.conversation),
        "model": masked(call.model),
        "endpoint": masked(call.endpoint),
    }
    if call.failure:
        return fields | {"failure": call.failure}
    response, usage = call.response, call.response.usage
    counts: Body = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.total,
        "cached_tokens": usage.cached,
        "cache_write_tokens": usage.cache_written,
        "reasoning_tokens": usage.reasoning,
    }
    if usage.written_for_an_hour:
        counts["ephemeral_1h_input_tokens"] = usage.written_for_an_hour
    if usage.cost:
        counts["cost"] = float(usage.cost)
    fields |= {
        "served_model": masked(response.model),
        "service_tier": masked(response.service_tier),
        "finish_reason": response.finish_reason,
        "usage": counts,
        # Read offline, so that a new kind of charge needs no new recording.
        "provider_usage": response.whole_usage,
    }
    handling = call.handling
    seen = {name: getattr(handling, name) for name in handling.__dataclass_fields__}
    fields |= {name: value for name, value in seen.items() if value not in (None, {})}
    if response.hosted_calls:
        fields["hosted_calls"] = response.hosted_calls
    if response.cache_retention:
        fields["prompt_cache_retention"] = response.cache_retention
    return fields


def text(call: LoggedCall, at_the_wire: Sequence[Rewrite], above: Sequence[Rewrite]) -> Body:
    request, before = originals.safe_to_record(call, at_the_wire, above)
    reply = call.response.message
    return {
        "settings": request.settings,
        "messages": [openai.write_message(message) for message in request.messages],
        "tools": request.tools or None,
        "tool_choice": request.tool_choice,
        "response_format": request.response_format,
        "reply": reply and openai.write_message(masked_message(reply)),
        **before,
    }


def in_place_of_text(call: LoggedCall, why: WhyNoText, rewrites: Sequence[Rewrite]) -> Body:
    """What tells the calls of one conversation apart from others', and what stands in for usage."""
    request, usage = call.request, call.response.usage
    said = [each for each in request.messages if each.role != "system"]
    settings = {name: request.settings.get(name) for name in _PRICED_SETTINGS}
    fields: Body = {
        "text_left_out": why,
        "settings": {name: masked(value) for name, value in settings.items() if value},
        # Sixteen bits, which are too few to guess the message from.
        "opening": zlib.crc32(without_times(said[0].text[:2000]).encode()) >> 16 if said else 0,
        "turns": call.outline.turns if call.outline else len(said),
    }
    if rewrites:
        fields["needs_study"] = any(each.policy.needs_study(call.agent) for each in rewrites)
    if not (usage.prompt and usage.completion):
        sent = len(definitions_text(request.tools)) + sum(map(_characters, request.messages))
        reply = call.response.message
        fields["estimated_tokens"] = {
            "prompt": sent // _CHARACTERS_A_TOKEN,
            "reply": reply and _characters(reply) // _CHARACTERS_A_TOKEN + 1,
        }
    return fields


def _characters(message: Message) -> int:
    return len(message.text) + sum(len(each.arguments) for each in message.tool_calls)
