"""The keys that need no study. Every arm is priced on top of them, and a winner keeps them."""

from collections import defaultdict

import msgspec

from urusilla_core.chat import Request
from urusilla_core.chat.caching import HOUR, marks_on, marks_on_tools, seconds_of
from urusilla_core.runtime.calls import UNNAMED, as_name
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.traffic.audit.result import Audit
from urusilla_core.traffic.priced import PricedCall


class KeysInUse:
    """Read off a recording, which holds each request as it was before its policy too."""

    def __init__(self) -> None:
        self._by_agent: dict[str, dict[str, str]] = defaultdict(dict)
        self._could_be_marked: set[str] = set()
        self.has_others = False  # that need a study, in use for everyone

    def add(self, priced: PricedCall) -> None:
        call = priced.call
        if priced.rule.needs_marks:
            self._could_be_marked.add(call.agent)
        self.has_others |= bool(call.needs_study or call.has_other_text) and not call.side
        if lifetime := call.handling.in_use.get("cache"):  # which may have marked nothing
            self._by_agent[call.agent]["cache"] = lifetime
        if not call.original:
            return
        before, after = _lifetimes(call.original), _lifetimes(call.request)
        if len(after) > len(before):
            is_hourly = after.count(HOUR) > before.count(HOUR)
            self._by_agent[call.agent]["cache"] = "1h" if is_hourly else "5m"
        given, sent = list(call.original.tool_names), list(call.request.tool_names)
        if sent != given and sent == sorted(given):
            self._by_agent[call.agent]["tool_order"] = "sorted"

    def settings(self) -> PolicySettings:
        agents = {name: dict(own) for name, own in self._by_agent.items()}
        lifetimes = {agents.get(name, {}).get("cache") for name in self._could_be_marked}
        shared = agents.pop(UNNAMED, {})
        if len(lifetimes) == 1 and (lifetime := lifetimes.pop()):
            shared["cache"] = lifetime
        own = {name: dict(keys.items() - shared.items()) for name, keys in agents.items()}
        tables = {name: dict(sorted(keys.items())) for name, keys in own.items() if keys}
        return msgspec.convert({**shared, "agents": tables}, PolicySettings)


def _lifetimes(request: Request) -> list[int]:
    marks = marks_on_tools(request.tools)
    marks += [mark for message in request.messages for mark in marks_on(message)]
    return list(map(seconds_of, marks))


def to_ship(audit: Audit, in_use: PolicySettings, agent: str | None) -> PolicySettings:
    """The audit's "ship now", for the study's agent alone, and what is in use already."""
    if not audit.advice.ship:
        return in_use
    advised = audit.policies[audit.advice.ship].as_policy()
    if agent != UNNAMED and (name := as_name(agent)):
        advised = PolicySettings(agents={name: advised.for_agent(name).as_data()})
    return advised.over(in_use)


def share_of_bill(audit: Audit, covered: float, whole: float) -> float:
    """Once the audit's "ship now" has made its calls cheaper."""
    if not (audit.advice.ship and audit.cost and audit.cost.known):
        return covered / whole
    saved = audit.policies[audit.advice.ship].cost_saved or 0
    return min(covered * (1 - saved / audit.cost.known) / (whole - saved), 1)
