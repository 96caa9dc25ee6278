"""Freezes what a model is told when it writes the messages."""

import json
from typing import Any

from msgspec.structs import replace

from urusilla_core.base import canonical, tokens
from urusilla_core.base.errors import InputError
from urusilla_core.formats.base import CannotCarry, Format, Position, facts_then_instruction
from urusilla_core.formats.urusilla import envelope
from urusilla_core.study import prompts
from urusilla_core.study.arms import ChosenArms
from urusilla_core.study.plan import Plan, Relay, Rendering, Sender
from urusilla_core.study.settings.tables import Settings
from urusilla_core.study.tasks.task import Brief

_ROWS = [{"fruit": "pear", "crates": 3}, {"fruit": "fig", "crates": 5}]
_EXAMPLES = ({"stall": "North", "stock": _ROWS}, _ROWS, _ROWS[0])
_LEAST_OUTPUT_TOKENS = 512


def relay_of(brief: Brief, position: Position) -> Relay | None:
    if brief.facts is None:
        return None
    is_data = not isinstance(brief.facts, str)
    facts = canonical.minified(brief.facts) if is_data else brief.facts
    return Relay(facts, is_data, brief.instruction, canonical.minified(envelope(position)))


def with_sender(plan: Plan, settings: Settings, chosen: ChosenArms) -> Plan:
    if own := sorted(chosen.renderings.keys() - chosen.formats.keys()):
        raise InputError(
            f"study.toml: the tasks hold their own text for the arm {own[0]!r}, so no sender can "
            "write it. Remove the tasks' `arms`, or remove `sender`."
        )
    if not any(turn.relay for turn in plan.turns()):
        raise InputError(
            "study.toml: no task has `facts`, so a sender has nothing to write. Give the facts a "
            "column apart from the instruction, or remove `sender`."
        )
    limit = settings.sender_output_tokens or _ample(plan)
    return replace(
        plan,
        sender=Sender(prompts.SENDER_SYSTEM, settings.sender_brief.strip(), limit),
        renderings={
            name: each if each.is_control else _taught(each, chosen.formats[name])
            for name, each in plan.renderings.items()
        },
    )


def longest_message(plan: Plan) -> int:
    """Roughly, in tokens, what the wordiest format needs for the largest facts."""
    turns = (turn for turn in plan.turns() if turn.relay)
    return max(tokens.pieces(text) for turn in turns for text in turn.messages.values())


def _ample(plan: Plan) -> int:
    """Sized by the facts and rounded up, so that a new task or arm seldom spoils call reuse."""
    relays = (turn.relay for turn in plan.turns() if turn.relay)
    indented = (
        json.dumps(canonical.parse(each.facts), indent=2) if each.is_data else each.facts
        for each in relays
    )
    needed = max(2 * max(map(tokens.pieces, indented)), longest_message(plan))
    thinking = max(model.max_output_tokens for model in plan.models)
    return max(_LEAST_OUTPUT_TOKENS, 1 << needed.bit_length(), thinking)


def faultless_message(form: Format, facts: Any, instruction: str) -> str:
    """What a receiver would get from a sender that made no mistake. May raise `CannotCarry`."""
    if not isinstance(facts, str):
        facts = form.render(facts) if form.is_prose else form.carry(facts)
    return facts_then_instruction(facts, instruction)


def _taught(rendering: Rendering, form: Format) -> Rendering:
    lines = [rendering.teaching] if rendering.teaching else []
    lines.append(f"Rewrite the facts below in the format {rendering.format}. Reply with only that.")
    if rendering.drop:
        lines.append(f"Leave out these fields: {', '.join(rendering.drop)}.")
    for example in _EXAMPLES:
        try:
            written = form.as_written(form.carry(example))
        except CannotCarry:
            continue
        lines.append(f"For example, {canonical.minified(example)} is written as:\n{written}")
        break
    return replace(rendering, sender_teaching="\n".join(lines), has_envelope=form.has_envelope)
