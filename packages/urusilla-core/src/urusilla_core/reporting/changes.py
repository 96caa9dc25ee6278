"""A policy in plain words, which come before its name wherever it is advised."""

from urusilla_core.base.canonical import clip
from urusilla_core.formats.registry import AS_IS, NO_FACTS, SHORTEST
from urusilla_core.reporting.text import counted, listed
from urusilla_core.runtime.policy.settings import PolicySettings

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
    data = "the JSON in tool results and user messages"
    if settings.format_applies_to == "results":
        data = "JSON tool results"
    notation = _NOTATIONS.get(settings.format or "", settings.format)
    kept = settings.keep_results
    batches = f" (dropping {settings.mask_batch} at a time)" if settings.mask_batch > 1 else ""
    starts = listed([f'"{clip(start, 30)}"' for start in settings.move_lines], 2)
    steps = {
        f"use the model {settings.model}": settings.model,
        f"set the reasoning effort to {settings.reasoning_effort}": settings.reasoning_effort,
        f"move the system prompt's {starts} line to the end of each request": settings.move_lines,
        "turn on the prompt cache": settings.cache == "5m",
        "turn on the one-hour prompt cache": settings.cache == "1h",
        "send tools in a fixed order": settings.tool_order == "sorted",
        "shorten tool definitions": settings.tool_definitions == "short",
        f"re-encode {data} as {_SHORTEST}": settings.format == SHORTEST,
        "blank out the facts that the answer needs": settings.format == NO_FACTS,
        f"write {data} as {notation}": settings.format not in (None, AS_IS, SHORTEST, NO_FACTS),
        f"leave out {counted(len(settings.drop), 'field')}": settings.drop,
        f"stop offering {counted(len(settings.drop_tools), 'tool')}": settings.drop_tools,
        f"keep only the last {counted(kept or 0, 'tool result')}{batches}": kept is not None,
        "replace the system prompt": settings.system,
        f"rewrite the results of {counted(len(settings.tools), 'tool')}": settings.tools,
        f"apply {listed(settings.transforms, 2)}": settings.transforms,
    }
    return [words for words, applies in steps.items() if applies]
