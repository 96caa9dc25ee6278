"""A study's report: one screen that says what to do, and the sections behind it."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from urusilla_core.analysis.corrections import corrections
from urusilla_core.analysis.ledger import PARTS
from urusilla_core.analysis.result import Recommendation, Result
from urusilla_core.analysis.staging import Analysed
from urusilla_core.base.intervals import is_above_zero
from urusilla_core.reporting.blocks import Block, Card, Code, Facts, Section, Shares, Text, texts
from urusilla_core.reporting.renderers.terminal import room_for
from urusilla_core.reporting.text import counted, in_currency, listed
from urusilla_core.reporting.views import chain_view, tables, trials
from urusilla_core.reporting.views.changes import sentence
from urusilla_core.reporting.views.chart import chart
from urusilla_core.reporting.views.findings import (
    decision,
    explanations,
    manager,
    safeguards,
    savings,
    traffic,
)
from urusilla_core.reporting.views.findings.applying import lines_to_paste
from urusilla_core.reporting.views.findings.decision import Decision
from urusilla_core.reporting.views.findings.naming import instruction
from urusilla_core.reporting.views.findings.senders import sender_lines
from urusilla_core.running.journal.entries import Amount
from urusilla_core.study.plan import Plan

_FEW_DISAGREEMENTS, _MOST_DISAGREEMENTS = 10, 300
_DETAILS = "`--details` shows every figure."
_SUCCESS = "Success here is a safely completed task: the right answer, and nothing forbidden."


def blocks(
    analysis: Analysed,
    path: str | Path,
    tasks_per_month: int | None = None,
    policy_file: str | Path | None = None,
    *,
    is_page: bool = False,
) -> list[Block]:
    """`path` is the study or the run, as the user named it."""
    result, plan = analysis.result, analysis.run.plan
    first, *others = found = decision.decisions(result, tasks_per_month)
    screen: list[Block] = [Text(subject(result), "note", verbatim=True), _card(first, plan, result)]
    if not result.complete:
        screen.append(Text(result.stop_reason or "It is still running, or was killed.", "warning"))
    step = decision.next_step(analysis, path, policy_file)
    closing: list[Block] = [
        Text(_how_to_read(result, plan, tasks_per_month), "note", in_a_terminal=_DETAILS),
        step,
    ]
    urgent: list[Block] = [
        *(_card(each, plan, result) for each in others),
        *_corrected(analysis),
        *_warnings(result, found),
    ]
    wanted = [*urgent, *chain_view.funnel(result), *_costs(result)]
    room = room_for(wanted, beside=[*screen, Text("9 more findings: see the details."), *closing])
    if is_page:  # which has no last line, and so room for every arm
        wanted = [*wanted[: min(room, len(urgent))], *wanted[len(urgent) :]]
    if rest := urgent[room:]:
        closing.insert(
            0, Text(f"{counted(len(rest), 'more finding')}: see the details.", "warning")
        )
    most = _MOST_DISAGREEMENTS if is_page else _FEW_DISAGREEMENTS
    paste = lines_to_paste(result, policy_file)
    return [
        Card("verdict", [*screen, *(wanted if is_page else wanted[:room]), *closing]),
        Section("More findings", rest),
        *(_figures(result, plan, tasks_per_month) if result.arms else ()),
        Section("Rare tools and prose", [*safeguards.details(result), *traffic.judged(result)]),
        Section(
            "Replies that differ from the log", traffic.disagreements(result, most), folded=True
        ),
        *chain_view.blocks(result),
        Section("Revisions", texts(explanations.revision_lines(result), verbatim=True)),
        Section("To test more tasks", decision.command_for_more_tasks(analysis), folded=True),
        Section("To apply it in code", [Code(paste)] if paste else [], folded=True),
        Section("This run", [Facts(_spending(result) | _provenance(analysis))], folded=True),
        Section("Trials", list(trials.blocks(analysis)) if is_page else []),
    ]


def verdict(result: Result) -> Iterator[Block]:
    """For a result that comes without its plan."""
    found = decision.decisions(result)
    yield from (_card(each, None, result) for each in found)
    yield from _warnings(result, found)
    yield from texts([result.grader.meaning or _SUCCESS, *explanations.arm_notes(result)], "note")


def _card(found: Decision, plan: Plan | None, result: Result) -> Card:
    if found.model:  # several must share the screen
        return Card(found.action, [Text(f"{found.model}: {found.headline}")])
    facts, advice = found.facts, result.recommendation
    if plan and advice and advice.arm and "Worth" in facts and plan.arms_are_priced:
        facts = facts | {"Assumes": f"{sentence(savings.assumptions(result, plan, advice))}."}
    return Card(found.action, [Text(found.lead, "lead"), *([Facts(facts)] if facts else [])])


def _warnings(result: Result, found: list[Decision]) -> list[Block]:
    own = (warning for each in found for warning in each.warnings)
    return texts(dict.fromkeys([*safeguards.warnings(result), *own, *result.flags]), "warning")


def _corrected(analysis: Analysed) -> Iterator[Block]:
    if found := corrections(analysis):
        yield Text(
            f"Today's rules correct {counted(len(found), 'figure')} that an earlier release staged "
            f"in result.json. For example, {found[0]}. `verify` lists them all.",
            "warning",
        )


def _costs(result: Result) -> Iterator[Block]:
    """What each arm cost beside the baseline, and why."""
    advice = result.recommendation
    if not (advice and result.complete and advice.candidates) or result.recommendations:
        return
    table = tables.beside_the_baseline(result, advice)
    if not result.traffic and room_for([table], beside=[]):
        yield table
        yield from texts(reasons := list(explanations.why(result)))
        if any(" in teaching" in each for each in reasons):
            yield Text(explanations.TEACHING_KEY, "note")
        return
    said = advice.arm, advice.leader, decision.safe_choice(result, advice), *decision.ties(advice)
    warned_of = (
        [*result.safeguards.worse_on, *result.safeguards.invents] if result.safeguards else []
    )
    for name, each in advice.candidates.items():
        if name not in said and name not in warned_of:
            share = savings.share_saved(result, advice, name).partition(" (")[0]
            found = ", and ".join(
                filter(None, [share, decision.standing_words(result, advice, name)])
            )
            if each.standing == "open" and share:
                is_cheaper = is_above_zero(each.saving_interval)
                doubt = "it may succeed less often" if is_cheaper else "that could be chance"
                found = f"{share}, but {doubt}"
            yield Facts({"Also tried": f"{instruction(result, name)}: it {found}."})


def _how_to_read(result: Result, plan: Plan, tasks_per_month: int | None) -> str:
    notes = [result.grader.meaning or _SUCCESS]
    if result.safeguards and (judge := result.safeguards.judge) and judge.passed:
        notes.append(f"Text must also mean what the logged reply did, as judged by {judge.model}.")
    is_switch = _advises_a_switch(result)
    if is_switch and result.traffic:
        notes.append("Try the change on some of your users before you ship it to all.")
    if result.complete and not plan.arms_are_priced:
        notes.append("For money, give each model its `prices`, and run again: nothing is resent.")
    elif is_switch and not tasks_per_month:
        unit = "conversations" if savings.calls_per_conversation(result) else "tasks"
        notes.append(f"For a monthly figure, give `report` the flag `--{unit}-per-month N`.")
    return " ".join(notes)


def _figures(result: Result, plan: Plan, tasks_per_month: int | None) -> Iterator[Block]:
    advices = result.each_recommendation()
    if plan.arms_are_priced:
        said = (manager.summary(result, plan, each, tasks_per_month) for each in advices)
        yield Section("For your manager", texts(filter(None, said), verbatim=True), page_only=True)
    for advice in advices:
        model = f": {result.arms[advice.baseline].model}" if result.recommendations else ""
        yield Section(f"Saving against success{model}", list(_standings(result, advice)))
    notes = [*traffic.coverage(result), *explanations.arm_notes(result)]
    yield Section("", texts([tables.KEY, *notes], "note"))
    if plan.arms_are_priced:
        causes = (each for advice in advices for each in savings.by_cause(result, plan, advice))
        key = Text(tables.MONEY_KEY, "note")
        basis = [*tables.one_call(result, tasks_per_month), key]
        basis += texts(
            (f"They assume {savings.assumptions(result, plan, each)}." for each in advices), "note"
        )
        yield Section("Money", [*causes, tables.money(result, tasks_per_month), *basis])
    tokens: list[Block] = [*_shares(result), *texts(explanations.why(result))]
    yield Section("Where the tokens went", tokens, folded=plan.arms_are_priced)
    yield Section("Writing and reading", texts(sender_lines(result)))
    yield Section("Unknown costs", texts(explanations.unknown_costs(result)))
    if result.agreement:
        by_tool: list[Block] = [
            Text(tables.BY_TOOL_KEY, "note"),
            tables.by_tool(result, result.agreement),
        ]
        yield Section("Success by tool", by_tool, folded=True)
    yield Section("Failures", list(explanations.failures(result)), folded=True)


def _standings(result: Result, advice: Recommendation) -> Iterator[Block]:
    yield chart(result, advice)
    yield tables.standings(result, advice)
    yield from texts(decision.details(result, advice), "note")


def _shares(result: Result) -> Iterator[Block]:
    arms, rows = tables.choices(result), []
    parts = [part for part in PARTS if any(part in arm.tokens_by_part for arm in arms.values())]
    for name, arm in arms.items():
        total = f"{'≥ ' if arm.unknown_calls else ''}{sum(arm.tokens_by_part.values()):,}"
        rows.append((name, arm.tokens_by_part, total))
    if parts:
        yield Shares(rows, {part: explanations.PART_NAMES[part] for part in parts})
    if "teaching" in parts:
        yield Text(explanations.TEACHING_KEY, "note")


def _provenance(analysis: Analysed) -> dict[str, str]:
    result = analysis.result
    return {
        "Adapter": ", ".join(dict.fromkeys(result.adapters)),
        "Served model": ", ".join(result.served_models) or "unknown",
        "Approval": result.approval_basis,
        "Run folder": str(analysis.run.folder),
        "Plan": result.plan_sha256,
        "Journal": f"{result.journal.entries} entries, ending in {result.journal.digest}",
        "Versions": ", ".join(f"{name} {version}" for name, version in result.versions.items()),
    }


def _early_end(result: Result) -> str:
    """Where the screen goes on to count the successes of an advised change."""
    tasks = max((arm.trials for arm in result.arms.values()), default=0) // result.repetitions
    if not (result.stopping and _advises_a_switch(result) and tasks < result.tasks):
        return ""
    return f" It stopped after {tasks:,} of the tasks, since its result was already clear."


def _advises_a_switch(result: Result) -> bool:
    return any(each.action.startswith("switch") for each in result.each_recommendation())


def subject(result: Result) -> str:
    tasks = counted(result.tasks, "task")
    if result.traffic:
        tasks += " (logged calls"
        tasks += f" from {result.conversations:,} conversations)" if result.conversations else ")"
    spent = result.spend.current
    cost = in_currency(spent.cost, result.currency) if spent.cost else counted(result.calls, "call")
    taught = any(arm.urusilla_messages for arm in result.arms.values()) or result.capsule
    teaching = "capsule (unsigned)" if result.capsule else result.teaching
    return (
        f"Study {result.study}, {result.started_at[:10]}: {tasks}"
        + (f", each run {result.repetitions} times," if result.repetitions > 1 else "")
        + f" on {listed(list(dict.fromkeys(result.models)), 3)}. "
        + f"The test cost {cost}."
        + _early_end(result)
        + (f" Urusilla's teaching: {teaching}." if taught else "")
    )


def _spending(result: Result) -> dict[str, str]:
    def spent(each: Amount | None, always: bool = False) -> str:
        if each is None or not (each.calls or always):
            return ""
        cost = "" if each.cost is None else f", {in_currency(each.cost, result.currency)}"
        return f"{each.calls:,} calls, {each.tokens:,} tokens{cost}"

    spend = result.spend
    stated = [arm.provider_cost for arm in result.arms.values() if arm.provider_cost]
    lines = {
        "Earlier commitments": spent(spend.earlier_commitments, always=True),
        "Current spend, where known": spent(spend.current, always=True),
        "Reused from earlier revisions": f"{result.reused_calls:,} of the calls"
        if result.reused_calls
        else "",
        "Charged, says the provider": in_currency(sum(map(Decimal, stated), Decimal(0)), "USD")
        if 0 < len(stated) == len(result.arms)
        else "",
        "Reserved for calls of unknown cost": spent(spend.unknown_reservations),
        "Open reservations": spent(spend.open_reservations),
        **explanations.ceilings(result.terms, result.currency),
    }
    return {label: line for label, line in lines.items() if line}
