"""A policy in plain words, which come before its name wherever it is advised."""

from collections.abc import Callable

from urusilla_core.base.canonical import clip
from urusilla_core.formats.registry import AS_IS, NO_FACTS, SHORTEST
from urusilla_core.reporting.text import counted, listed
from urusilla_core.runtime.policy.settings import PolicySettings

AS_A_POLICY = "as a policy file, with which urusilla-lab edits requests inside your Python app"
_SHORTEST = "minified JSON, CSV or TOON, whichever is shortest"
_NOTATIONS = {
    "raw": "concise text",
    "json": "minified JSON",
    "toon": "TOON, a compact notation",
    "urusilla": "Urusilla, a typed agent language",
}


def describe(settings: PolicySettings) -> str:
    """As an instruction, such as "shorten tool definitions"."""
    return only_in(settings, PolicySettings()) or "send what you send today"


def only_in(settings: PolicySettings, other: PolicySettings) -> str:
    """What it does that the other does not."""

    def steps(agent: str | None) -> list[str]:
        theirs = _steps(other.for_agent(agent))
        return [step for step in _steps(settings.for_agent(agent)) if step not in theirs]

    shared, by_step = steps(None), dict[str, list[str]]()
    for agent in settings.agents | other.agents:
        for step in steps(agent):
            if step not in shared:
                by_step.setdefault(step, []).append(clip(agent, 30))
    own = [f"{step} for {listed(agents, 3)}" for step, agents in by_step.items()]
    return listed([*shared, *own], 4)


def sentence(words: str) -> str:
    return words[:1].upper() + words[1:]


def _steps(settings: PolicySettings) -> list[str]:
    keys = sorted(settings.as_data(), key=list(STEPS).index)
    return [words for key in keys if (step := STEPS[key]) and (words := step(settings))]


def _format(settings: PolicySettings) -> str:
    data = "the JSON in tool results and user messages"
    if settings.format_applies_to == "results":
        data = "JSON tool results"
    name = settings.format or AS_IS
    special = {
        AS_IS: "",
        SHORTEST: f"re-encode {data} as {_SHORTEST}",
        NO_FACTS: "blank out the facts that the answer needs",
    }
    return special.get(name, f"write {data} as {_NOTATIONS.get(name, name)}")


def _move_lines(settings: PolicySettings) -> str:
    starts = listed([f'"{clip(start, 30)}"' for start in settings.move_lines], 2)
    return f"move the system prompt's {starts} line to the end of each request"


def _keep_results(settings: PolicySettings) -> str:
    batches = f" (dropping {settings.mask_batch} at a time)" if settings.mask_batch > 1 else ""
    return f"keep only the last {counted(settings.keep_results or 0, 'tool result')}{batches}"


# What each key does when it is set, in the order of saying. None only qualifies other keys.
STEPS: dict[str, Callable[[PolicySettings], str] | None] = {
    "model": lambda s: f"use the model {s.model}",
    "reasoning_effort": lambda s: f"set the reasoning effort to {s.reasoning_effort}",
    "move_lines": _move_lines,
    "cache": lambda s: f"turn on the {'one-hour ' if s.cache == '1h' else ''}prompt cache",
    "service_tier": lambda _: "ask for the slower flex tier",
    "tool_order": lambda _: "send tools in a fixed order",
    "tool_definitions": lambda _: "shorten tool definitions",
    "format": _format,
    "drop": lambda s: f"leave out {counted(len(s.drop), 'field')}",
    "drop_tools": lambda s: f"stop offering {counted(len(s.drop_tools), 'tool')}",
    "keep_results": _keep_results,
    "system": lambda _: "replace the system prompt",
    "system_file": lambda _: "replace the system prompt",
    "tools": lambda s: f"rewrite the results of {counted(len(s.tools), 'tool')}",
    "transforms": lambda s: f"apply {listed(s.transforms, 2)}",
    **dict.fromkeys(("teaching", "format_applies_to", "mask_batch", "agents", "otherwise")),
}
