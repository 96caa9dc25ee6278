"""The report in a terminal."""

from collections import Counter

from urusilla_core.analysis import summary
from urusilla_core.analysis.result import Result
from urusilla_core.canonical import clip
from urusilla_core.presentation import tables, text
from urusilla_core.presentation.terminal import Terminal

_MARKS = {True: "yes", False: "NO", None: "-"}
_FAILURES_AN_ARM = 2


def show(out: Terminal, result: Result) -> None:
    out.say(
        f"Study {result.study}: {', '.join(dict.fromkeys(result.models))} through "
        f"{', '.join(dict.fromkeys(result.adapters))}; teaching: {summary.teaching(result)}; "
        f"{result.tasks:,} task(s), {result.repetitions} repetition(s)"
    )
    out.say(summary.headline(result), "bold")
    if not result.complete:
        out.say(result.stop_reason or "It is still running, or was killed.", "yellow")
    out.say()
    if result.arms:
        out.table(*tables.costs(result.arms))
        out.table(*tables.comparisons(result.comparisons))
        out.table(*tables.rates(result))
        for comparison in result.comparisons.values():
            if comparison.candidate != "raw":
                out.say(summary.finding(comparison))
        _show_failures(out, result)
        out.say()
    if result.hops:
        _show_chain(out, result)
    out.facts(text.spending(result))
    for line in tables.arm_notes(result) + tables.bounds(result):
        out.say(line, "yellow")
    for flag in result.flags:
        out.say(f"Flag: {flag}", "yellow")


def _show_failures(out: Terminal, result: Result) -> None:
    for name, arm in result.arms.items():
        if not arm.failures:
            continue
        out.say(f"\n{name} failed: {', '.join(f'{n} {why}' for why, n in arm.failures.items())}")
        reasons = Counter(trial.reason for trial in result.trials if trial.arm == name)
        del reasons[None]
        for reason, count in reasons.most_common(_FAILURES_AN_ARM):
            out.say(f"  {count} x {clip(' '.join(str(reason).split()), 160)}", "dim")


def _show_chain(out: Terminal, result: Result) -> None:
    out.say("seed", "bold")
    for hop in result.hops:
        stages = "  ".join(f"{name}: {_MARKS[ok]}" for name, ok in tables.hop_stages(hop).items())
        out.say(f"  |\n  v\n{hop.id} ({hop.adapter}, {hop.model})", "bold")
        for line in (stages, *tables.hop_notes(hop)):
            out.say(f"  {line}")
        if len(result.hops) > 1 and hop.arms["raw"].trials:
            costs = (f"{name} {summary.per_safe_task(arm)}" for name, arm in hop.arms.items())
            out.say(f"  Tokens per safe task: {', '.join(costs)}.")
    counts = (f"{name.replace('_', ' ')} {c.passed}/{c.of}" for name, c in result.funnel.items())
    out.say(f"\nFunnel: {', '.join(counts)}\n")
