"""What only a team asks of its bill: what is read again, what its manager costs, and its loops."""

from collections.abc import Iterator

from urusilla_core.reporting.blocks import Bar, Bars, Block, Table, Text, left_out
from urusilla_core.reporting.text import counted, dollars, number
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.traffic.audit.result import Audit

_WORTH_SAYING = 0.05  # of the bill
_MOST_AUTHORS = 12
_WHAT_ENDS_A_LOOP = {
    "autogen": "Give the team a `termination_condition`, or `max_turns`.",
    "ag2": "Set `is_termination_msg`, or `max_consecutive_auto_reply`, on the agent that answers.",
    "camel": "Stop at CAMEL_TASK_DONE, and give agents with tools a `max_iteration`.",
    None: "End the run with AutoGen's `termination_condition` or AG2's `is_termination_msg`.",
}


def is_a_team(audit: Audit) -> bool:
    return len(audit.agents) > 1 or len(audit.reread.by_author.keys() - audit.tools.keys()) > 2


def findings(audit: Audit) -> Iterator[str]:
    """For the first screen."""
    if not (audit.cost and (whole := audit.cost.known)):
        if audit.loops.calls >= _WORTH_SAYING * audit.calls:
            yield loop_line(audit)
        return
    if is_a_team(audit) and (cost := audit.reread.cost or 0) >= _WORTH_SAYING * whole:
        author, own = next(iter(audit.reread.by_author.items()))
        line = (
            f"Re-reading earlier messages costs {dollars(cost)} ({cost / whole:.0%}), most of all "
            f"{_whose(author)} ({own / whole:.0%})."
        )
        if (agent := audit.agents.get(author)) and agent.message_cost and agent.readings:
            line += f" Each is read {agent.readings:g} times, "
            line += f"and costs {dollars(agent.message_cost)} in all."
        yield line
    for name, agent in [each for each in audit.agents.items() if each[1].is_manager][:1]:
        if agent.cost and (cost := agent.cost.known) >= _WORTH_SAYING * whole:
            yield f"The manager, {name}, costs {dollars(cost)} ({cost / whole:.0%})."
    if (audit.loops.cost or 0) >= _WORTH_SAYING * whole:
        yield loop_line(audit)


def _whose(author: str) -> str:
    return "the model's own" if author == UNNAMED else f"those of {author}"


def loop_line(audit: Audit) -> str:
    loops, worth = audit.loops, ""
    if loops.cost and audit.cost:
        worth = f", for {dollars(loops.cost)} ({loops.cost / audit.cost.known:.0%})"
    who = "the model" if loops.agent == UNNAMED else str(loops.agent)
    what = f'"{loops.message}" again and again' if loops.message else "an empty message"
    remedy = _WHAT_ENDS_A_LOOP.get(loops.framework, _WHAT_ENDS_A_LOOP[None])
    if 2 * loops.idle_calls < loops.calls:
        remedy = f"Its replies differ, so check first that this is not real work. {remedy}"
    return f"Loops take {counted(loops.calls, 'call')}{worth}: {who} is sent {what}. {remedy}"


def reread(audit: Audit) -> Iterator[Block]:
    if not (authors := list(audit.reread.by_author.items())):
        return
    yield Text(
        f"{dollars(audit.reread.cost)} was paid for messages that an earlier call of the same "
        "conversation had already been sent. Instructions and tool definitions are not counted.",
        "note",
    )
    shown = authors[:_MOST_AUTHORS]
    yield Bars("by-author", [(name, [Bar(cost, dollars(cost))]) for name, cost in shown])
    yield Table(
        ["Written by", "Cost of re-reading"], [[name, dollars(cost)] for name, cost in shown]
    )
    yield from left_out(len(authors), _MOST_AUTHORS, "cheapest authors")
    writers = [
        (name, each) for name, each in audit.agents.items() if each.message_cost and each.readings
    ]
    if writers:
        yield Table(
            ["One message of", "Times read", "Cost of writing it and all its readings"],
            [
                [name, number(e.readings, 1), dollars(e.message_cost)]
                for name, e in writers[:_MOST_AUTHORS]
            ],
        )
        yield from left_out(len(writers), _MOST_AUTHORS, "cheapest agents")
