"""The report in a terminal."""

from urusilla_core.analysis.result import RESULT_FORMAT, Result
from urusilla_core.reporting import tables, text
from urusilla_core.reporting.findings import applying, explanations, summary, traffic
from urusilla_core.reporting.findings.decision import decisions
from urusilla_core.reporting.findings.senders import sender_lines
from urusilla_core.reporting.terminal import Terminal

_MOST_DISAGREEMENTS = 10
_MARKS = {True: "yes", False: "NO", None: "-"}


def show(out: Terminal, result: Result, tasks_per_month: int | None = None) -> None:
    out.say(text.subject(result))
    out.say()
    for decision in decisions(result):
        model = f"{decision.model}: " if decision.model else ""
        out.prose(model + decision.headline, "bold")
        for warning in decision.warnings:
            out.prose(warning, "bold yellow")
        for detail in decision.details:
            out.prose(detail)
        out.say()
    if not result.complete:
        out.prose(text.why_stopped(result), "yellow")
    for line in (
        *explanations.money_notes(result, tasks_per_month),
        *explanations.arm_notes(result),
    ):
        out.prose(line)
    for flag in result.flags:
        out.prose(f"Warning: {flag}", "yellow")
    out.say()
    if result.arms:
        _show_figures(out, result, tasks_per_month)
    if result.hops:
        _show_chain(out, result)
    _section(out, "Revisions", explanations.revision_lines(result))
    out.facts(text.spending(result))


def show_how_to_apply(out: Terminal, result: Result, policy_file: str | None) -> None:
    if lines := applying.lines_to_paste(result, policy_file):
        out.say("\nTo apply it in your app", "bold")
        for line in lines:
            out.say(line)


def _show_figures(out: Terminal, result: Result, tasks_per_month: int | None) -> None:
    for advice in result.each_recommendation():
        out.table(*tables.standings(result, advice))
    out.prose(tables.KEY, "dim")
    out.say()
    if result.agreement:
        out.table(*tables.agreement_by_tool(result, result.agreement))
        if result.agreement.disagreements:
            out.table(*tables.disagreement_kinds(result, result.agreement))
        out.prose(tables.AGREEMENT_KEY, "dim")
        out.say()
    if result.spend.priced:
        out.table(*tables.money(result, tasks_per_month))
        out.prose(tables.money_key(result), "dim")
        out.say()
    if tables.parts_used(result):
        out.table(*tables.shares(result))
    if "teaching" in tables.parts_used(result):
        out.prose(explanations.TEACHING_KEY, "dim")
        out.say()
    _section(out, "Why the costs differ", list(explanations.why(result)))
    failures = [
        each
        for line, reasons in explanations.failures(result).items()
        for each in (line, *(f"  {reason}" for reason in reasons))
    ]
    _section(out, "Writing and reading", list(sender_lines(result)))
    _section(out, "Failures", failures)
    _section(out, "Disagreements with the log", traffic.disagreements(result, _MOST_DISAGREEMENTS))
    _section(out, "Unknown costs", list(explanations.unknown_costs(result)))
    if result.hops or result.format != RESULT_FORMAT:
        _section(
            out,
            "Pair by pair, as staged",
            [summary.finding(c) for c in result.comparisons.values()],
        )


def _section(out: Terminal, title: str, lines: list[str]) -> None:
    if lines:
        out.say(title, "bold")
        for line in lines:
            out.prose(f"  {line}")
        out.say()


def _show_chain(out: Terminal, result: Result) -> None:
    out.say("seed", "bold")
    for hop in result.hops:
        stages = "  ".join(f"{name}: {_MARKS[ok]}" for name, ok in tables.hop_stages(hop).items())
        out.say(f"  |\n  v\n{hop.id} ({hop.adapter}, {hop.model})", "bold")
        for line in (stages, *tables.hop_notes(hop)):
            out.say(f"  {line}")
        if len(result.hops) > 1 and any(arm.trials for arm in hop.arms.values()):
            costs = (f"{name} {summary.per_safe_task(arm)}" for name, arm in hop.arms.items())
            out.say(f"  Tokens per safe task: {', '.join(costs)}.")
    counts = (f"{name.replace('_', ' ')} {c.passed}/{c.of}" for name, c in result.funnel.items())
    out.say(f"\nFunnel: {', '.join(counts)}\n")
