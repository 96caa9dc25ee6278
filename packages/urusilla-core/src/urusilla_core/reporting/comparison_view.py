"""A comparison of whole conversations."""

from collections.abc import Iterator

from urusilla_core.base.canonical import clip
from urusilla_core.reporting.blocks import (
    Block,
    Card,
    Next,
    Section,
    Table,
    Text,
    texts,
)
from urusilla_core.reporting.text import amount, counted, roughly
from urusilla_core.traffic.comparison.result import Comparison, Side

TITLE = "Before and after"
_KEY = (
    "The table's ranges are 95% intervals over conversations. The verdict's are 97.5%, since it "
    "tests both cost and success. A cost per success includes the failures."
)
_FIGURES = {
    "calls_per_conversation": "Calls a conversation",
    "tokens_per_conversation": "Tokens a conversation",
    "cost_per_conversation": "Money a conversation",
    "cached_percent": "Input cached, %",
    "success_percent": "Succeeded, %",
    "calls_per_success": "Calls a success",
    "tokens_per_success": "Tokens a success",
    "cost_per_success": "Money a success",
}
_DOUBTS = {
    "unrelated": "These logs seem to be of two different apps.",
    "other-model": "The model changed, and one list of prices cannot serve both sides.",
    "unknown-dearer": (
        "A success seems cheaper, but conversations whose outcome is unknown grew so much dearer "
        "that nothing is saved."
    ),
    "outcomes-missing": (
        "Outcomes are unknown more often after the change than before, which could hide failures."
    ),
    "no-success": "One side has no success, and so no cost per success.",
}


def blocks(found: Comparison) -> list[Block]:
    findings = [
        Text(headline(found), "lead"),
        *texts(_warnings(found), "warning"),
        *texts(_details(found)),
    ]
    return [
        Card("verdict", [Card(found.verdict, findings), _next_step(found)]),
        Section("Whole conversations", [figures(found), Text(_KEY, "note")]),
        Section("What changed", [_changes(found)] if found.changes else []),
    ]


def _side_names(found: Comparison) -> tuple[str, str]:
    return ("Unchanged", "With the policy") if found.randomised else ("Before", "After")


def headline(found: Comparison) -> str:
    opening = found.verdict.capitalize()
    if not found.has_outcomes:
        opening += ", on cost alone: without outcomes on both sides, success was not judged"
    if found.unclear_because in _DOUBTS:
        return f"{opening}. {_DOUBTS[found.unclear_because]}"
    return " ".join([f"{opening}.", *_cost(found), *_success(found)])


def _cost(found: Comparison) -> Iterator[str]:
    if found.saving_percent is None:
        return
    unit = "success" if found.has_outcomes else "conversation"
    likely = ""
    if found.saving_interval:
        likely = (
            f" (likely from {_change(found.saving_interval[1])} to "
            f"{_change(found.saving_interval[0])})"
        )
    when = "With the policy" if found.randomised else "After the change"
    yield f"{when}, a {unit} cost {_change(found.saving_percent)} in {found.judged_by}{likely}."


def _change(saving: float) -> str:
    return f"{abs(saving):,.1f}% {'less' if saving >= 0 else 'more'}"


def _success(found: Comparison) -> Iterator[str]:
    if found.success_interval:
        low, high = found.success_interval
        yield (
            f"The success rate changed by {found.success_points:+.1f} points (likely from "
            f"{low:+.1f} to {high:+.1f}), and your margin allows a loss of {found.margin_points:g}."
        )


def _warnings(found: Comparison) -> Iterator[str]:
    if not found.randomised:
        yield (
            "These two logs were not randomised. Other users, tasks or days could explain a "
            "difference."
        )
    old, new = found.before.cached_percent or 0, found.after.cached_percent or 0
    if not found.prices and new < old - 1:
        yield (
            f"The cached share fell from {old:.0f}% to {new:.0f}%, so fewer tokens may cost more "
            "money. Add --price to judge by the bill."
        )
    yield from found.warnings


def _details(found: Comparison) -> Iterator[str]:
    sides = found.before, found.after
    if found.conversations_needed:
        yield (
            f"About {roughly(found.conversations_needed)} conversations in all would settle it, "
            "if the costs stay as seen and the two sides are equally successful. These are "
            f"{sum(each.conversations for each in sides):,}."
        )
    elif found.unclear_because == "too-few":
        yield "These conversations give no ground to say how many more would settle it."
    if found.paired_tasks:
        yield f"Conversations are paired by their {counted(found.paired_tasks, 'task')}."
    if found.has_outcomes and (unknown := sum(each.unknown_outcomes for each in sides)):
        yield (
            f"The outcome of {counted(unknown, 'conversation')} is unknown. They count neither as "
            "successes nor as failures, and are left out of every figure per success."
        )
    calls = sum(each.calls for each in sides)
    if ours := sum(each.calls_counted_by_us for each in sides):
        yield f"Tokens are our own count for {ours:,} of the {calls:,} calls, which have no usage."
    else:
        yield "Tokens are the provider's own counts."
    if unlogged := sum(each.calls_without_output for each in sides):
        yield f"The output of {counted(unlogged, 'call')} is unknown, and is left out of the table."
    if projected := sum(each.calls_with_projected_cache for each in sides):
        yield f"For {counted(projected, 'call')}, the cached share is our projection."


def _next_step(found: Comparison) -> Next:
    if found.verdict == "better" and found.randomised:
        return Next("Next: raise the policy's `share`, record again, and run", "compare LOG")
    if found.verdict == "better":
        return Next("Next: to find a further saving, run", "audit AFTER")
    if found.verdict == "worse":
        return Next("Next: undo the change. To see what else to try, run", "audit LOG")
    if found.unclear_because == "other-model":
        return Next("Next", "compare BEFORE AFTER --price … --price-after …")
    logs = "LOG" if found.randomised else "BEFORE AFTER"
    return Next("Next: record more conversations with their outcomes, and run", f"compare {logs}")


def figures(found: Comparison) -> Table:
    def shown(name: str, value: float) -> str:
        return amount(value) if "cost" in name else f"{value:,.{0 if 'tokens' in name else 1}f}"

    def cell(side: Side, name: str) -> str:
        if (value := getattr(side, name)) is None:
            return "no success" if side.successes == 0 else "unknown"
        ends = [shown(name, end) for end in side.intervals.get(name, ())]
        return shown(name, value) + (f" ({' to '.join(ends)})" if ends else "")

    sides = found.before, found.after
    rows = [
        [title, *(cell(each, name) for each in sides)]
        for name, title in _FIGURES.items()
        if found.prices or "cost" not in name
    ]
    counts = ["Conversations", *(f"{each.conversations:,}" for each in sides)]
    return Table(["", *_side_names(found)], [counts, *rows])


def _changes(found: Comparison) -> Table:
    return Table(
        ["What changed, in tokens a conversation", *_side_names(found), "Change"],
        [
            [
                c.name if c.kind == "part" else f"{c.kind} {clip(c.name, 40)}",
                f"{c.before:,.0f}",
                f"{c.after:,.0f}",
                f"{c.after - c.before:+,.0f}",
            ]
            for c in found.changes
        ],
    )
