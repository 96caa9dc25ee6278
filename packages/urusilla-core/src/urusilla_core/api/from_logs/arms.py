"""The arms of a study of a log: those that its audit finds worth a test, or those asked for."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from urusilla_core.api.from_logs.models import LoggedModels
from urusilla_core.base.errors import InputError
from urusilla_core.chat import Body
from urusilla_core.chat.billing import Bill, Prices
from urusilla_core.chat.types import EFFORT, tool_name
from urusilla_core.formats import registry
from urusilla_core.formats.registry import AS_IS, LAB_FORMATS, NO_FACTS, SHORTEST
from urusilla_core.runtime.calls import UNNAMED, LoggedCall
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study.grading.graders import LogGrader
from urusilla_core.traffic.audit.result import Audit

_CANDIDATES = 3
_LEAST_GAIN = 1.0  # points of the input bill, that a lossy arm must add to be worth its calls
_TYPICAL_CALL = Bill(2000, 200)


class NewArm(NamedTuple):
    name: str
    settings: Body
    note: str


def from_audit(audit: Audit, rows: list[Body], grader: LogGrader) -> tuple[list[str], list[NewArm]]:
    """The formats to try, which lose nothing, and the other arms."""
    formats = [name for name, each in audit.formats.items() if each.input_tokens_saved > 0]
    if not grader.sends_whole_call:
        return formats[:_CANDIDATES], []
    offered = {tool_name(tool) for row in rows for tool in row.get("tools", ())}
    agents, advised = {row.get("agent") for row in rows}, audit.advice.test
    lossless, arms, taken = audit.policies.get(SHORTEST), list[NewArm](), list[float]()
    floor = max(lossless.input_cost_saving_percent, 0) if lossless else 0
    for name in sorted(audit.policies, key=lambda each: each != advised):
        each = audit.policies[name]
        saving, dropped = each.input_cost_saving_percent, each.settings.get("drop_tools", ())
        is_worthwhile = (
            each.leaves_out
            and not dropped
            and saving >= floor + _LEAST_GAIN
            and (each.cost_saved_after_shipping or 0) >= 0
            and all(abs(saving - other) >= _LEAST_GAIN for other in taken)
        )
        is_usable = offered >= set(dropped) and agents >= set(each.settings.get("agents", ()))
        if (
            is_usable
            and (is_worthwhile or name == advised != SHORTEST)
            and len(arms) < _CANDIDATES - 1
        ):
            note = f"The audit projects that this cuts the input bill by {saving:.0f}%."
            if each.leaves_out:
                note += " It is lossy."
            if lost := each.calls_losing_a_value:
                note += f" {lost:,} logged call(s) used a value that it leaves out."
            arms.append(NewArm(name, each.settings, note))
            taken.append(saving)
    if formats and lossless and "format_applies_to" in lossless.settings:
        note = "What users and peers send stays as it is, since it may have to be repeated."
        narrowed = {"format_applies_to": "results"}
        if formats[0] in LAB_FORMATS:  # whose names no table may have
            return [], [
                NewArm(f"{formats[0]}-results", {"format": formats[0]} | narrowed, note),
                *arms,
            ]
        arms.insert(0, NewArm(formats[0], narrowed, note))
    return formats[:1], arms


def policies(formats: Iterable[str], tables: Mapping[str, PolicySettings]) -> list[PolicySettings]:
    """What each arm of a study does to a call, as its plan will have it."""
    names = [name for name in dict.fromkeys([*formats, *tables]) if name not in (AS_IS, NO_FACTS)]
    own = {name: tables.get(name, PolicySettings()) for name in names}
    return [
        replace(arm, format=name) if not arm.format and name in registry.names() else arm
        for name, arm in own.items()
    ]


def another_model(
    name: str, prices: Prices, calls: Sequence[LoggedCall], models: LoggedModels
) -> NewArm:
    def cost(of: Prices | None) -> float:
        return of.tariff(float).cost(_TYPICAL_CALL) if of else 0

    if all(call.is_of(name) for call in calls):
        raise InputError(f"These calls already go to {name}. Give --try-model another model.")
    is_dearer = _where(calls, lambda call: cost(models.of(call).prices) > cost(prices))
    if len({(models.of(call).base_url, models.of(call).api) for call in is_dearer}) > 1:
        raise InputError(
            "These calls went to several endpoints, and a policy keeps each call's own. Choose the "
            f"calls that could go to {name}, with --agent or --model."
        )
    arm = re.sub(r"[^A-Za-z0-9]+", "-", name.rpartition("/")[2]).strip("-")
    settings = _for_their_agents({"model": name}, is_dearer, calls)
    return NewArm(f"use-{arm}"[:32], settings, "The same calls, on another model.")


def another_effort(level: str, calls: Sequence[LoggedCall], models: LoggedModels) -> NewArm:
    """A model that does not reason refuses the setting."""
    if not re.fullmatch(r"[a-z]{1,20}", level):
        raise InputError("--try-effort takes a level that your provider knows, such as low.")
    reasoning = {call.served_model for call in calls if call.response.usage.reasoning}
    chosen = _where(
        calls,
        lambda call: (
            call.served_model in reasoning
            or bool(models.of(call).extra.keys() & {EFFORT, "thinking", "output_config"})
        ),
    )
    settings = _for_their_agents({EFFORT: level}, chosen, calls)
    return NewArm(f"effort-{level}", settings, "The same calls, with another reasoning effort.")


def _where(calls: Sequence[LoggedCall], test: Callable[[LoggedCall], bool]) -> Sequence[LoggedCall]:
    """All of them if none passes: the user has asked."""
    return list(filter(test, calls)) or calls


def _for_their_agents(
    settings: Body, chosen: Sequence[LoggedCall], calls: Sequence[LoggedCall]
) -> Body:
    agents = {call.agent for call in chosen}
    if UNNAMED in agents or agents == {call.agent for call in calls}:
        return settings
    return {"agents": dict.fromkeys(sorted(agents), settings)}
