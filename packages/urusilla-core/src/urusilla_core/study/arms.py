"""Chooses a study's arms from `formats`, [arms.NAME], the tasks' own texts and [[models]]."""

import difflib
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from urusilla_core.base import canonical, downloads
from urusilla_core.base.errors import InputError
from urusilla_core.chat.types import tools_answered
from urusilla_core.formats import registry
from urusilla_core.formats.base import Format, without_fields
from urusilla_core.formats.registry import LAB_BASELINES, LAB_FORMATS
from urusilla_core.runtime.policy import payloads
from urusilla_core.runtime.policy.policy import Policy, policy_from
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study.inputs import Inputs
from urusilla_core.study.plan import OWN_TEXT, Arm, Rendering
from urusilla_core.study.tasks.task import Brief, Task

MAX_ARMS = 12


@dataclass(frozen=True)
class ChosenArms:
    names: list[str]  # of one model's arms, which are also those of their renderings
    renderings: dict[str, Rendering]
    formats: dict[str, Format]  # by rendering; none for the tasks' own texts
    policies: dict[str, Policy]  # by rendering, where the tasks are logged calls
    arms: tuple[Arm, ...]
    baseline: str
    comparisons: tuple[tuple[str, str], ...]


def choose_arms(inputs: Inputs) -> ChosenArms:
    settings, own = inputs.settings, _own_text_arms(inputs.task_set.tasks)
    names = _names(inputs, own)
    baseline, _, on_model = (settings.baseline or names[0]).partition("@")
    if settings.decides_across_models and on_model not in (each.id for each in settings.models):
        inputs.refuse(
            f"the baseline is on the model {canonical.clip(on_model, 40)!r}, and none of the "
            "[[models]] has that `id`."
        )
    if baseline not in names:
        inputs.refuse(
            f"the baseline {canonical.clip(baseline, 40)!r} is not an arm. Add it to `formats`, "
            f"or set `baseline` to one of: {', '.join(names)}."
        )
    built = {
        name: _build(inputs, name, settings.arms.get(name, PolicySettings()))
        for name in names
        if name not in own
    }
    if baseline in built and built[baseline][1].is_control:
        inputs.refuse(f"the baseline {baseline!r} is a control. Set `baseline` to another arm.")
    in_urusilla = [name for name, (_, each) in built.items() if each.is_urusilla]
    routed = settings.route == "adaptive"
    detours: list[str] = [settings.fallback] if settings.fallback else []
    if routed:
        detours += LAB_BASELINES
    if detours and not in_urusilla:
        inputs.refuse("`fallback` and `route` apply to an Urusilla arm. Add one, or remove them.")
    built |= {name: _build(inputs, name, PolicySettings()) for name in detours if name not in built}

    suffixes = [f"@{model.id}" for model in settings.models] or [""]
    # The Lab's records set each arm against both of its baselines.
    has_lab_arms = set(settings.formats or LAB_FORMATS) == set(LAB_FORMATS) and bool(in_urusilla)
    baselines = dict.fromkeys([*LAB_BASELINES, baseline] if has_lab_arms else [baseline])
    policies = {
        name: _policy(inputs, name, each)
        for name, (_, each) in built.items()
        if settings.grader.replays_calls
    }
    return ChosenArms(
        names,
        {name: each for name, (_, each) in built.items()} | dict.fromkeys(own, Rendering(OWN_TEXT)),
        {name: form for name, (form, _) in built.items()},
        policies,
        tuple(
            Arm(
                name + suffix,
                name,
                model,
                settings.fallback if name in in_urusilla else None,
                routed and name in in_urusilla,
                bool(suffix) and name + suffix == settings.baseline,
            )
            for model, suffix in enumerate(suffixes)
            for name in names
        ),
        baseline,
        tuple(
            (name + suffix, other + suffix)
            for suffix in suffixes
            for name in names
            for other in baselines
            if name != other
        ),
    )


def _names(inputs: Inputs, own: list[str]) -> list[str]:
    settings = inputs.settings
    listed = LAB_FORMATS if settings.formats is None else settings.formats
    defined = [*settings.arms, *own]
    # `formats` may place an arm that is defined elsewhere, unless a format has that name too.
    placed = set(listed) & set(defined) - set(registry.names() if defined else ())
    # A table that only narrows a listed format is that format's arm.
    narrowing = PolicySettings(format_applies_to="results")
    placed |= {name for name in listed if settings.arms.get(name) == narrowing}
    every = [*listed, *(name for name in settings.arms if name not in placed)]
    every += [name for name in own if name not in placed or name in settings.arms]
    if twice := next((name for name in every if every.count(name) > 1), None):
        inputs.refuse(
            f"two arms are named {twice!r}. Keep it in only one of `formats`, [arms.{twice}] and "
            "the tasks' `arms`, or rename one."
        )
    if not 1 <= len(every) <= MAX_ARMS:
        inputs.refuse(f"a study has 1 to at most {MAX_ARMS} arms, and this one {len(every)}.")
    return every


def _format(inputs: Inputs, name: str, chosen: PolicySettings, format_name: str) -> Format:
    try:
        return registry.find(format_name)
    except InputError as error:
        needs_format = name in inputs.settings.arms and not chosen.format
        inputs.refuse(f"[arms.{name}] needs a `format`. {error}" if needs_format else str(error))


def _build(inputs: Inputs, name: str, chosen: PolicySettings) -> tuple[Format, Rendering]:
    settings, format_name = inputs.settings, chosen.format or name
    if any(each.service_tier != "as-is" for each in chosen.each()):
        inputs.refuse(f"[arms.{name}] sets `service_tier`, which needs no study. Remove it.")
    if settings.grader.replays_calls:
        _check_agents(inputs, name, chosen)
        for each in chosen.each():
            _check_tools(inputs, name, each)
        if not chosen.format and chosen != PolicySettings() and name not in registry.names():
            format_name = registry.AS_IS
        form = _format(inputs, name, chosen, format_name)
        if chosen.teaching and form.keeps_traffic:
            inputs.refuse(f"[arms.{name}] has no format to teach. Remove `teaching`, or name one.")
        is_urusilla = False  # in traffic it wraps payloads, and is not the Lab's arm
    else:
        if not chosen.is_only_a_format:
            key = next(k for k in chosen.as_data() if k not in ("format", "teaching", "drop"))
            inputs.refuse(
                f"[arms.{name}] sets `{key}`, which needs a study that `init --from` wrote."
            )
        form = _format(inputs, name, chosen, format_name)
        if chosen.drop and form.keeps_traffic:
            inputs.refuse(
                f"[arms.{name}] cannot drop fields from {format_name}. Name another `format`."
            )
        is_urusilla = form.is_urusilla
    teaching = form.teaching
    if chosen.teaching is not None:
        teaching = chosen.teaching.strip()
    elif form.is_urusilla and settings.teaching == "capsule":
        path = inputs.folder / settings.capsule if settings.capsule else None
        teaching = downloads.capsule_text(path)
    elif form.is_urusilla and settings.teaching == "none":
        teaching = ""
    _check_drop(inputs, name, (*chosen.drop, *(f for r in chosen.tools.values() for f in r.drop)))
    reply = form.own_reply if settings.replies == "own-format" else "json"
    return form, Rendering(
        format_name,
        teaching,
        settings.grader.reply_shape(reply),
        chosen.drop,
        is_urusilla=is_urusilla,
        is_control=form.is_control,
        has_own_teaching=teaching != form.teaching,
        policy=None if chosen.is_only_a_format else replace(chosen, format=format_name),
    )


def _policy(inputs: Inputs, name: str, rendering: Rendering) -> Policy:
    try:
        settings = rendering.as_policy()
        if rendering.has_own_teaching or not settings.agents:  # an agent may have another format
            settings = replace(settings, teaching=rendering.teaching)
        return policy_from(settings)
    except InputError as error:
        inputs.refuse(f"[arms.{name}]: {error}")


def _check_agents(inputs: Inputs, name: str, chosen: PolicySettings) -> None:
    known = {task.agent for task in inputs.task_set.with_guards}
    if unknown := sorted(chosen.agents.keys() - known):
        inputs.refuse(
            f"[arms.{name}] names the agent {unknown[0]!r}, and no task has that `agent`."
        )


def _check_tools(inputs: Inputs, name: str, chosen: PolicySettings) -> None:
    if chosen.is_only_a_format:
        return
    calls = inputs.calls
    answered = {tool for call in calls for tool in tools_answered(call.messages)}
    known = {tool for call in calls for tool in call.tool_names} | set(filter(None, answered))
    if unknown := sorted({*chosen.drop_tools, *chosen.tools} - known):
        close = difflib.get_close_matches(unknown[0], known, 1)
        advice = f"Did you mean {close[0]!r}?" if close else "Check its spelling."
        inputs.refuse(f"[arms.{name}] names the tool {unknown[0]!r}, which no task has. {advice}")
    if (chosen.drop_tools or chosen.tool_definitions != "as-is") and not inputs.settings.show_tools:
        inputs.refuse(f"[arms.{name}] changes tool definitions, which needs show_tools = true.")


def _check_drop(inputs: Inputs, name: str, drop: tuple[str, ...]) -> None:
    unseen = set(drop)
    for facts in (_data_in(turn.brief) for task in inputs.task_set.tasks for turn in task.turns):
        if not unseen:
            return
        unseen = {field for field in unseen if without_fields(facts, (field,)) == facts}
    if unseen:
        inputs.refuse(
            f"[arms.{name}] drops the field {min(unseen)!r}, which no task's facts have. "
            "Check its spelling."
        )


def _data_in(brief: Brief) -> list[Any]:
    messages = brief.call.messages if brief.call else ()
    texts = (each.text for i, each in enumerate(messages) if payloads.is_searched(messages, i))
    return [brief.facts, *(each.value for text in texts for each in payloads.find(text).payloads)]


def _own_text_arms(tasks: list[Task]) -> list[str]:
    names = {arm for task in tasks for turn in task.turns for arm in turn.brief.authored}
    names -= set(LAB_FORMATS)
    for task in tasks:
        for turn in task.turns:
            if missing := names - turn.brief.authored.keys():
                raise InputError(
                    f"{task.place}: task {task.id!r} lacks the arm {min(missing)!r}, which other "
                    "tasks have. Give every task, and every turn, the same `arms`."
                )
    return sorted(names)
