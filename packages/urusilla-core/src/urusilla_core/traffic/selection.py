"""Chooses the logged calls that become tasks: distinct, and at most one from a conversation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Literal, NamedTuple

from urusilla_core import canonical
from urusilla_core.errors import InputError
from urusilla_core.scoring import replies
from urusilla_core.traffic import payloads
from urusilla_core.traffic.calls import LoggedCall
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.readers import Logs
from urusilla_core.traffic.recording import masked

Method = Literal["replay", "questions"]
_LABEL_WORDS, _LABEL_CHARACTERS = 3, 40
_TAKEN = -1  # as the position of a call that is a task already


class _Usable(NamedTuple):
    position: int
    message_tokens: int
    payload_tokens: int
    can_replay: bool
    links: tuple[int, ...]


@dataclass
class Selection:
    method: Method
    calls: list[LoggedCall]
    conversations: int
    logged_tokens: int  # input, of every call in the logs
    covered_tokens: int  # of the messages of the calls that the sample was drawn from
    left_out: Counter[str] = field(default_factory=Counter)


def logged_answer(call: LoggedCall) -> dict[str, Any] | None:
    """The logged reply as an answer, if it is structured or a short label."""
    if not call.reply or not (text := replies.visible(call.reply["content"])):
        return None
    answer = replies.read_bare(text)
    if not isinstance(label := answer.get("answer"), str) or label != text:
        return answer or None
    is_label = len(text) <= _LABEL_CHARACTERS and len(text.split()) <= _LABEL_WORDS
    return answer if is_label and "\n" not in text else None


def last_payload(call: LoggedCall) -> tuple[Any, str] | None:
    """Its value, and all the text that follows it."""
    later = ""
    for role, text in reversed(call.roles_and_texts()):
        if role in payloads.ROLES and (found := payloads.find(text)):
            return found[-1].value, text[found[-1].end :] + later
        later = f"\n{text}{later}"
    return None


def select(
    logs: Logs,
    meter: Meter,
    agent: str | None,
    method: Method | None,
    most: int,
    seed: int,
    taken: Sequence[LoggedCall] = (),
) -> Selection:
    """Reads the logs twice, so that only the chosen calls are ever held.

    The conversations of the `taken` calls are passed over.
    """
    usable, left_out, agents, logged_tokens = [], Counter[str](), Counter[str](), 0
    for position, call in enumerate(logs):
        size = meter.call(call)
        logged_tokens += size.input_tokens
        agents[call.agent] += 1
        if reason := _why_unusable(call, agent, size.payload_tokens):
            left_out[reason] += 1
        else:
            if taken:  # tasks are stored masked
                call.messages = masked(call.messages)
            can_replay, links = logged_answer(call) is not None, _links(call, meter)
            in_messages = size.input_tokens - size.parts["tools"]  # a study sends no tools
            usable.append(_Usable(position, in_messages, size.payload_tokens, can_replay, links))
    if agent is not None and agent not in agents:
        known = canonical.clip(", ".join(name for name, _ in agents.most_common()), 300)
        raise InputError(f"The logs have no agent named {agent!r}. They have: {known}.")

    weights = Counter[bool]()
    for each in usable:
        weights[each.can_replay] += each.payload_tokens
    method = method or ("replay" if weights[True] >= weights[False] else "questions")
    if method == "replay":
        left_out["were not answered with data or a short label"] = sum(
            not u.can_replay for u in usable
        )
        usable = [each for each in usable if each.can_replay]
    tasks = [_Usable(_TAKEN, 0, 0, True, links) for call in taken if (links := _links(call, meter))]
    groups = [group for group in _conversations([*usable, *tasks]) if _TAKEN not in group]
    left_out["repeat a call, or share a conversation with one"] = len(usable) - len(groups)
    rng = Random(seed)
    chosen = {rng.choice(group) for group in rng.sample(groups, min(most, len(groups)))}
    left_out["were not drawn for the sample"] = len(groups) - len(chosen)
    calls = [call for position, call in enumerate(logs) if position in chosen] if chosen else []
    covered = sum(each.message_tokens for each in usable)
    return Selection(method, calls, len(groups), logged_tokens, covered, +left_out)


def _why_unusable(call: LoggedCall, agent: str | None, payload_tokens: int) -> str | None:
    reasons = {
        "are other agents'": agent is not None and call.agent != agent,
        "were answered by a tool call": call.reply and call.reply.get("tool_calls"),
        "already had a format applied": call.rewritten,
        "hold no JSON or Python data": not payload_tokens,
        "hold an image or a file": any("media" in message for message in call.messages),
        "end in the agent's own words": call.messages[-1]["role"] not in payloads.ROLES,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _links(call: LoggedCall, meter: Meter) -> tuple[int, ...]:
    """A mark for each point of the conversation: its text, the one before, and the last payload.

    Roles are left out, since one agent's tool result is another's message from a peer.
    """
    links, before, payload = [], "", None
    for role, text in call.roles_and_texts():
        if role != "system" and text:
            payload = text if meter.text(text, role).payload_tokens else payload
            if payload:
                links.append(hash((payload, before, text)))
            before = text
    return tuple(links)


def _conversations(usable: list[_Usable]) -> list[list[int]]:
    """Two calls share a history if one passes through the point at which the other ends."""
    parent = {each.links[-1]: each.links[-1] for each in usable}

    def root(link: int) -> int:
        while parent[link] != link:
            parent[link] = parent[parent[link]]
            link = parent[link]
        return link

    for each in usable:
        for link in each.links:
            if link in parent:
                parent[root(link)] = root(each.links[-1])
    groups = defaultdict(list)
    for each in usable:
        groups[root(each.links[-1])].append(each.position)
    return list(groups.values())
