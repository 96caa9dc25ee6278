"""A study's report."""

from collections.abc import Iterator
from decimal import Decimal

from urusilla_core.analysis.result import Result
from urusilla_core.analysis.staging import Analysed
from urusilla_core.reporting import chain_view, tables, trials
from urusilla_core.reporting.blocks import (
    Block,
    Card,
    Code,
    Facts,
    Section,
    Shares,
    Text,
    texts,
)
from urusilla_core.reporting.chart import chart
from urusilla_core.reporting.findings import explanations, traffic
from urusilla_core.reporting.findings.applying import lines_to_paste
from urusilla_core.reporting.findings.decision import decisions, next_step
from urusilla_core.reporting.findings.senders import sender_lines
from urusilla_core.reporting.text import (
    amount,
    counted,
)
from urusilla_core.running.journal.entries import Amount

_FEW_DISAGREEMENTS, _MOST_DISAGREEMENTS = 10, 300


def blocks(
    analysis: Analysed,
    tasks_per_month: int | None = None,
    study: str = "STUDY",
    policy_file: str | None = None,
    *,
    in_full: bool = False,
) -> list[Block]:
    """`study` is how the command line named it. `in_full` adds the lists that suit only a page."""
    result = analysis.result
    most = _MOST_DISAGREEMENTS if in_full else _FEW_DISAGREEMENTS
    paste = lines_to_paste(result, policy_file)
    return [
        Text(subject(result), "note", verbatim=True),
        Card("verdict", [*verdict(result, tasks_per_month), next_step(result, study, policy_file)]),
        *(_figures(result, tasks_per_month, most) if result.arms else ()),
        *chain_view.blocks(result),
        Section("Revisions", texts(explanations.revision_lines(result), verbatim=True)),
        Section("To apply it in your app", [Code(paste)] if paste else []),
        Section("Trials", list(trials.blocks(analysis)) if in_full else [], on_paper=False),
        Section("Spend and provenance", [Facts(_spending(result)), _provenance(result)]),
    ]


def verdict(result: Result, tasks_per_month: int | None = None) -> Iterator[Block]:
    for each in decisions(result):
        lead = Text(f"{each.model}: {each.headline}" if each.model else each.headline, "lead")
        yield Card(each.action, [lead, *texts(each.warnings, "warning"), *texts(each.details)])
    if not result.complete:
        reason = result.stop_reason or "It is still running, or was killed."
        yield Text(f"{reason} The `run` command goes on from here.", "warning")
    yield from texts(explanations.money_notes(result, tasks_per_month))
    yield from texts(explanations.arm_notes(result), "note")
    yield from texts((f"Warning: {flag}" for flag in result.flags), "warning")


def _figures(result: Result, tasks_per_month: int | None, most: int) -> Iterator[Block]:
    for advice in result.each_recommendation():
        model = f": {result.arms[advice.baseline].model}" if result.recommendations else ""
        drawn = [chart(result, advice), tables.standings(result, advice)]
        yield Section(f"Saving against success{model}", drawn)
    yield Text(tables.KEY, "note")
    if agreement := result.agreement:
        counts = [tables.agreement_by_tool(result, agreement)]
        if agreement.disagreements:
            counts.append(tables.disagreement_kinds(result, agreement))
        yield Section("Agreement by tool", [*counts, Text(tables.AGREEMENT_KEY, "note")])
    if result.spend.priced:
        key = Text(tables.money_key(result), "note")
        yield Section("Money", [tables.money(result, tasks_per_month), key])
    yield Section("Where the tokens went", list(_shares(result)))
    yield Section("Why the costs differ", texts(explanations.why(result)))
    yield Section("Writing and reading", texts(sender_lines(result)))
    yield Section("Failures", list(explanations.failures(result)))
    yield Section("Disagreements with the log", traffic.disagreements(result, most), on_paper=False)
    yield Section("Unknown costs", texts(explanations.unknown_costs(result)))
    yield Section("More figures", [tables.calls(result)], folded=True, page_only=True)


def _shares(result: Result) -> Iterator[Block]:
    if not (parts := tables.parts_used(result)):
        return
    rows = []
    for name, arm in result.arms.items():
        total = f"{'≥ ' if arm.unknown_calls else ''}{sum(arm.tokens_by_part.values()):,}"
        rows.append((name, arm.tokens_by_part, total))
    yield Shares(rows, {part: explanations.PART_NAMES[part] for part in parts})
    yield tables.shares(result)
    if "teaching" in parts:
        yield Text(explanations.TEACHING_KEY, "note")


def _provenance(result: Result) -> Section:
    facts = {
        "Served model": ", ".join(result.served_models) or "unknown",
        "Approval": result.approval_basis,
        "Started": result.started_at,
        "Plan": result.plan_sha256,
        "Journal": f"{result.journal.entries} entries, ending in {result.journal.digest}",
        "Versions": ", ".join(f"{name} {version}" for name, version in result.versions.items()),
    }
    return Section("", [Facts(facts)], page_only=True)


def subject(result: Result) -> str:
    taught = any(arm.urusilla_messages for arm in result.arms.values()) or result.capsule
    teaching = "capsule (unsigned)" if result.capsule else result.teaching
    return (
        f"Study {result.study}: {counted(result.tasks, 'task')}"
        + (f", each run {result.repetitions} times," if result.repetitions > 1 else "")
        + f" on {', '.join(dict.fromkeys(result.models))}"
        + f" through {', '.join(dict.fromkeys(result.adapters))}"
        + (f". Urusilla's teaching: {teaching}" if taught else "")
    )


def _spending(result: Result) -> dict[str, str]:
    def spent(each: Amount | None, always: bool = False) -> str:
        if each is None or not (each.calls or always):
            return ""
        cost = "" if each.cost is None else f", {amount(each.cost)} {result.currency}"
        return f"{each.calls:,} calls, {each.tokens:,} tokens{cost}"

    spend = result.spend
    stated = [arm.provider_cost for arm in result.arms.values() if arm.provider_cost]
    lines = {
        "Earlier commitments": spent(spend.earlier_commitments, always=True),
        "Current spend, where known": spent(spend.current, always=True),
        "Reused from earlier revisions": f"{result.reused_calls:,} of the calls"
        if result.reused_calls
        else "",
        "Charged, says the provider": f"{amount(sum(map(Decimal, stated), Decimal(0)))} USD"
        if 0 < len(stated) == len(result.arms)
        else "",
        "Reserved for calls of unknown cost": spent(spend.unknown_reservations),
        "Open reservations": spent(spend.open_reservations),
        **explanations.ceilings(result.terms, result.currency),
    }
    return {label: line for label, line in lines.items() if line}
