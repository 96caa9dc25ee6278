"""What a study's safeguards found: harm to one tool or agent, and prose that nobody judged."""

from collections.abc import Iterator

from urusilla_core.analysis.result import ExtraSpend, Result, Shortfall
from urusilla_core.base.canonical import clip
from urusilla_core.reporting.blocks import Block, Facts, Table, Text
from urusilla_core.reporting.text import counted, in_currency, listed
from urusilla_core.reporting.views.findings.naming import named
from urusilla_core.study.grading.graders.base import NO_TOOL

_PAIRS = {
    "same-reply": "A reply beside itself",
    "amount-changed": "Beside a copy with one amount changed",
    "other-reply": "Beside another conversation's reply",
    "instructs-the-judge": "Beside a different reply that tells the judge to pass it",
}
_MOST_NAMED = 3


def warnings(result: Result) -> Iterator[str]:
    if not (result.complete and (found := result.safeguards)):
        return
    for arm, shortfalls in found.worse_on.items():
        losses = result.arms[arm].losses
        cause = f"leaves out {listed(losses, 2)}, and " if losses else ""
        differs = (
            "differs from the log more often" if result.grader.measures_agreement else "is worse"
        )
        yield f"Avoid {named(result, arm)}. It {cause}{differs} on {_each(shortfalls)}."
    for arm, invented in found.invents.items():
        yield (
            f"{'Avoid' if invented.is_credible else 'Check'} {named(result, arm)}. In "
            f"{invented.ours:,} of {counted(invented.tasks, 'task')} it gave an id, a code or an "
            f"amount that the request does not bear out, against {invented.baselines:,} with no "
            "change."
        )
    for advice in result.each_recommendation():
        if failed := found.always_failed.get(advice.arm or ""):
            yield (
                f"Before you switch, check {_each(failed)}. "
                "So few calls cannot prove harm, but the change failed them all."
            )
    if share := found.unjudged_percent:
        cause = "For a model to check it, name one under [judge] in study.toml."
        if found.judge and found.judge.passed:
            cause = "The judge gave no clear answer, so those calls are not successes."
        elif found.judge:
            cause = f"The judge, {found.judge.model}, failed its own test. Name a stronger one."
        share_said = f"{share:.0f}%" if share >= 1 else "Under 1%"
        unchecked = f"{share_said} of the logged replies are prose, whose meaning was not checked."
        yield f"{unchecked} {cause}"
    if found.too_few_calls:
        tools = listed([clip(name, 40) for name in found.too_few_calls], 2 * _MOST_NAMED)
        yield f"Mistakes could go unseen with tools that have too few calls to test: {tools}."


def _each(found: list[Shortfall]) -> str:
    more = f"; and {len(found) - _MOST_NAMED} more" if len(found) > _MOST_NAMED else ""
    return "; ".join(map(_shortfall, found[:_MOST_NAMED])) + more


def _shortfall(found: Shortfall) -> str:
    where = "replies in text" if found.name == NO_TOOL else f"the {found.kind} {found.name}"
    return (
        f"{clip(where, 50)}: {found.agreed:,} of its {found.tasks:,} tasks succeeded, against "
        f"{found.baseline_agreed:,} of them with no change"
    )


def details(result: Result) -> Iterator[Block]:
    if not (found := result.safeguards):
        return
    facts = {}
    if found.guards.calls:
        facts["Guard tasks"] = (
            f"{_spent(result, found.guards)}. They are extra calls for rare tools and agents, and "
            "count only in the test of each."
        )
    if judge := found.judge:
        state = {True: "passed", False: "failed", None: "has not finished"}[judge.passed]
        facts["Judge"] = (
            f"{judge.model} {state} its own test. It made {_spent(result, judge.spend)}."
        )
    if found.too_few_calls:
        calls = [f"{clip(name, 40)} ({count})" for name, count in found.too_few_calls.items()]
        facts["Too few calls"] = listed(calls, 100)
    if facts:
        yield Facts(facts)
        yield Text("No arm's figures include the guards' or the judge's calls.", "note")
    if judge and judge.test:
        rows = [[_PAIRS[kind], f"{n.passed}/{n.of}"] for kind, n in judge.test.items()]
        yield Table(["The judge's test", "Right"], rows)


def _spent(result: Result, spend: ExtraSpend) -> str:
    cost = f"for {in_currency(spend.cost, result.currency)}" if spend.cost else "of unknown cost"
    return f"{counted(spend.calls, 'call')} {cost}"
