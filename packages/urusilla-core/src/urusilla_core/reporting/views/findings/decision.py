"""The decision in words, and the next command. A reader of the headline must not be misled."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from urusilla_core.analysis.result import Recommendation, Result
from urusilla_core.analysis.staging import Analysed
from urusilla_core.base.intervals import is_above_zero
from urusilla_core.reporting.blocks import Block, Code, Next, Text
from urusilla_core.reporting.text import counted, in_currency, listed, roughly, rounded_up
from urusilla_core.reporting.views.changes import AS_A_POLICY, sentence
from urusilla_core.reporting.views.findings import savings
from urusilla_core.reporting.views.findings.caveats import caveats, caveats_without_advice, rate
from urusilla_core.reporting.views.findings.explanations import accepted_fall
from urusilla_core.reporting.views.findings.failures import trouble
from urusilla_core.reporting.views.findings.naming import change, instruction, named
from urusilla_core.study.plan import Plan
from urusilla_core.study.settings.study_file import STUDY_FILE

_STANDINGS = {
    "switch": "is within your limit on success",
    "switch-with-risk": "may succeed less often",
    "less-safe": "gave more unsafe replies",
    "less-successful": "succeeds less often",
    "dearer": "costs more",
    "open": "needs a larger test",
    "unjudged": "needs its prose checked",
}
_CLEARLY_SAFER_POINTS, _TIE_POINTS = 2, 0.5
_UNDECIDED = {  # the cause, and what to do about it
    "no-tasks": ("No task was run: the chain ended before any exchange.", ""),
    "no-candidate": ("The study has only its baseline.", "add an arm to `formats`"),
    "no-usage": (
        "The provider gave no token counts, so the baseline's cost is unknown.",
        "set an endpoint that reports usage",
    ),
    "one-task": ("One task or conversation cannot tell arms apart.", ""),
    "message-not-tested": ("", "use tasks whose answers depend on the data"),
    "prose-not-judged": (
        "Many replies are prose, and no model has checked that they still say the same.",
        "name a capable model under [judge] in study.toml",
    ),
    "judge-failed": (
        "The judge failed its own test, so no model has checked that the prose says the same.",
        "name a stronger model under [judge] in study.toml",
    ),
}
_STOP_CAUSES = {
    "less-successful": "it was shown to be less successful",
    "dearer": "it was shown to cost more",
    "decided": "the answer was clear",
}


class Decision(NamedTuple):
    model: str | None
    action: str
    lead: str  # what to do
    facts: dict[str, str]  # its worth and its risk
    warnings: list[str]  # they belong to the headline

    @property
    def headline(self) -> str:
        return " ".join([self.lead, *filter(None, map(self.facts.get, ("Worth", "Risk")))])


def decisions(result: Result, tasks_per_month: int | None = None) -> list[Decision]:
    """One for each model."""
    if not result.complete or not result.recommendation:
        warnings = list(caveats_without_advice(result))
        return [Decision(None, "undecided", _without_advice(result), {}, warnings)]
    ids = list(result.recommendations) or [""]
    return [
        Decision(
            model or None,
            advice.action,
            _lead(result, advice),
            {label: text for label, text in _facts(result, advice, tasks_per_month) if text},
            list(caveats(result, advice)),
        )
        for model, advice in zip(ids, result.each_recommendation(), strict=True)
    ]


def standing_words(result: Result, advice: Recommendation, name: str) -> str:
    standing, found = advice.candidates[name].standing, result.safeguards
    if found and name in found.invents and standing in ("less-safe", "open"):
        return "makes up values more often"
    if standing == "less-successful" and result.grader.measures_agreement:
        where = " on some tool or agent" if found and name in found.worse_on else ""
        return f"differs from the log more often{where}"  # which need not be worse
    if standing == "switch-with-risk" and _is_unchecked(result, name):
        return "has prose that nobody checked"
    return _STANDINGS[standing]


def _is_unchecked(result: Result, name: str) -> bool:
    return bool(result.safeguards and name in result.safeguards.unchecked_arms)


def _cause(result: Result, advice: Recommendation) -> str | None:
    """Unjudged prose passes with the facts or without, which is no fault of the tasks."""
    found, cause = result.safeguards, advice.undecided_because
    if found and found.unjudged_percent and cause in ("message-not-tested", "prose-not-judged"):
        return "judge-failed" if found.judge and found.judge.passed is False else "prose-not-judged"
    return cause


def headline(result: Result) -> str:
    return " ".join(text for each in decisions(result) for text in (each.headline, *each.warnings))


def _without_advice(result: Result) -> str:
    progress = result.progress
    if not result.complete:
        state = "Sealed until complete" if result.sealed else "Incomplete, so there is no decision"
        return f"{state}: {progress.trials_done:,} of {progress.trials_planned:,} trials are done."
    costs = {name: cost for name, arm in result.arms.items() if (cost := arm.tokens_per_safe_task)}
    if not costs or any(arm.unknown_calls for arm in result.arms.values()):
        return "This result names no cheapest arm, and was stored without a recommendation."
    cheapest = min(costs, key=costs.__getitem__)
    return (
        f"{cheapest} cost the least in this run: {costs[cheapest]:,.1f} tokens per success. The "
        "result was stored without a recommendation: its comparisons show whether that lead is "
        "more than chance."
    )


def _lead(result: Result, advice: Recommendation) -> str:
    if not (found := trouble(result)):
        return _advice(result, advice)
    then = "Until then there is no decision."
    if advice.arm:
        then = f"As the run stands: {_advice(result, advice)}"
    return f"{found.cause} {sentence(found.remedy)}. {then}"


def _advice(result: Result, advice: Recommendation) -> str:
    if advice.action == "keep":
        faults = dict.fromkeys(standing_words(result, advice, name) for name in advice.candidates)
        return (
            f"Keep {named(result, advice.baseline)}. Each change that was tried "
            f"{' or '.join(faults)}."
        )
    if not advice.arm:
        return f"No decision{' yet' if advice.leader else ''}. {_why_undecided(result, advice)}"
    risky = ", if you can accept some risk" if advice.action == "switch-with-risk" else ""
    if words := change(result, advice.arm):
        return f"Switch{risky}: {words} ({advice.arm})."
    return f"Switch to {advice.arm}{risky}."


def _why_undecided(result: Result, advice: Recommendation) -> str:
    arms = [result.arms[name] for name in (advice.baseline, *advice.candidates)]
    cause = _cause(result, advice)
    if advice.control and cause == "message-not-tested":
        return (
            "These tasks do not test the message: with no data at all the model succeeded in "
            f"{rate(result.arms[advice.control])}, and with it in at most "
            f"{max(arm.safe_successes for arm in arms):,}."
        )
    if not advice.leader or cause in _UNDECIDED:
        return _UNDECIDED[cause or ""][0]
    leader = advice.candidates[advice.leader]
    if not any(arm.safe_successes for arm in arms):
        return "No arm completed a task safely, so there is no cost per success."
    if result.safeguards and advice.leader in result.safeguards.invents:
        return f"{advice.leader} made up more values than {advice.baseline}, perhaps by chance."
    if is_above_zero(leader.saving_interval):
        return "One arm is cheaper, but it is not yet shown to succeed as often."
    if leader.saving_percent is None:
        has_unknown = result.arms[advice.leader].unknown_calls or arms[0].unknown_calls
        cause = "Some calls have an unknown cost" if has_unknown else "An arm completed no task"
        return f"{cause}, so no saving is shown."
    if abs(leader.saving_percent) < 0.05:
        return "The best arm and the baseline cost the same in this run."
    return (
        f"With {counted(result.tasks, 'task')}, the difference in cost between {advice.leader} and "
        f"{advice.baseline} could be chance."
    )


def _facts(
    result: Result, advice: Recommendation, monthly: int | None
) -> Iterator[tuple[str, str]]:
    name = advice.arm or advice.leader
    if not name or name == advice.baseline or not result.arms[name].safe_successes:
        return
    if trouble(result) and not advice.arm:  # more tasks would only fail in the same way
        return
    share = savings.share_saved(result, advice, name)
    if not (advice.arm or share.startswith("saves")):
        yield "To be sure", _more_tasks(result, advice)
        return
    yield "Best so far", "" if advice.arm else f"{instruction(result, name)}."
    money = savings.money_saved(result, advice, name, monthly) if advice.arm else ""
    saved = share and f"{'It' if advice.arm else 'So far it'} {share}."
    yield "Worth", " ".join(filter(None, [saved, money and f"{sentence(money)}."]))
    if advice.candidates[name].standing == "unjudged":
        return
    yield "Risk", _risk(result, advice, name)
    if safe := safe_choice(result, advice):
        other = advice.candidates[safe]
        risk = f"risks a fall of only {-other.success_points_at_worst:.1f} points"
        if other.standing == "switch":
            risk = "stays within your limit"
        share = savings.share_saved(result, advice, safe)
        yield "Safer", f"{instruction(result, safe)}: it {risk}, and {share}."
    if tied := [instruction(result, each) for each in ties(advice)]:
        yield "As good", f"{listed(tied, 2)}: a tie, so take whichever is simpler."
    yield "To be sure", _more_tasks(result, advice)


def _risk(result: Result, advice: Recommendation, name: str) -> str:
    arm, worst = result.arms[name], advice.candidates[name].success_points_at_worst
    each_once = ", with conversations as the independent samples" if result.conversations else ""
    bound = "It succeeds at least as often (95% confidence)."
    if worst < 0:
        bound = (
            f"Its true success rate could be up to {-worst:.1f} percentage points lower (95% "
            f"confidence{each_once}). {accepted_fall(result.success_margin_points)}"
        )
    today = named(result, advice.baseline)
    losses = f" It leaves out {listed(arm.losses, 3)}." if arm.losses else ""
    if _is_unchecked(result, name):
        losses += " That may change what its prose says, which no judge has checked."
    unit = "tasks" if result.repetitions == 1 else "tries"
    return (
        f"It succeeded in {rate(arm)} {unit}, and {today} in "
        f"{rate(result.arms[advice.baseline])}. {bound}{losses}"
    )


def ties(advice: Recommendation) -> Iterator[str]:
    if not (chosen := advice.candidates.get(name := advice.arm or "")):
        return
    for other, each in advice.candidates.items():
        if other == name or each.saving_percent is None or chosen.saving_percent is None:
            continue
        is_level = abs(each.saving_percent - chosen.saving_percent) < _TIE_POINTS
        if is_level and each.standing == chosen.standing:
            yield other


def safe_choice(result: Result, advice: Recommendation) -> str | None:
    """Where the named arm has a risk: the cheapest that has none, or else clearly less."""
    if advice.action != "switch-with-risk":
        return None
    least = (advice.success_points_at_worst or 0) + _CLEARLY_SAFER_POINTS
    ranks = {
        name: (each.standing == "switch", each.saving_percent or 0)
        for name, each in advice.candidates.items()
        if not _is_unchecked(result, name)
        if each.standing == "switch"
        or (each.standing == "switch-with-risk" and each.success_points_at_worst >= least)
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def _more_tasks(result: Result, advice: Recommendation) -> str:
    if not advice.tasks_needed:
        return ""
    source = ""
    if result.conversations:
        new = math.ceil(result.conversations * (advice.tasks_needed / result.tasks - 1))
        source = f" from {roughly(new)} new conversations"
    cost = f"{roughly(advice.more_tokens or 0)} tokens"
    if advice.more_cost:
        cost = f"{in_currency(advice.more_cost, result.currency)} or less"
    more = advice.tasks_needed - result.tasks
    tests = f"about {roughly(more)} more tasks{source}"
    if advice.rollout_is_cheaper:
        return f"Try it on a share of your users. That costs less than to test {tests}, for {cost}."
    return f"Test {tests}, for {cost}."


def command_for_more_tasks(analysis: Analysed) -> list[Block]:
    """Beside an advised change. Where there is none, this is the next command."""
    result, advice = analysis.result, analysis.result.recommendation
    if not (result.traffic and advice and advice.arm and advice.tasks_needed):
        return []
    step = _add_tasks(result, advice, shlex.quote(str(analysis.run.folder.parent.parent)))
    return [Text("Record more conversations to more.jsonl, and add them:"), Code([step.command])]


def _add_tasks(result: Result, advice: Recommendation, study: str) -> Next:
    more = rounded_up(advice.tasks_needed - result.tasks) if advice.tasks_needed else result.tasks
    words = "Next, record more conversations to more.jsonl, and add them"
    return Next(words, f"init {study} --from more.jsonl --add {more}")


def details(result: Result, advice: Recommendation) -> Iterator[str]:
    if advice.rests_on_bounds and advice.arm:
        yield "Some calls have an unknown cost. This holds whether they cost nothing or their most."
    if advice.control:
        yield (
            f"With the data left out ({advice.control}), the model succeeded in "
            f"{rate(result.arms[advice.control])} trials. That arm only checks that the study can "
            "see harm, and is in no table."
        )
    if not ((found := result.stopping) and found.trials_not_sent):
        return
    for name in (advice.baseline, *advice.candidates):
        if (stopped := found.arms.get(name)) and stopped.cause in _STOP_CAUSES:
            trials = counted(result.arms[name].trials, "trial")
            yield f"{name} stopped after {trials}: {_STOP_CAUSES[stopped.cause]}."
    cost = f", about {in_currency(found.cost_saved, result.currency)}" if found.cost_saved else ""
    yield (
        f"Stopping early saved {found.trials_not_sent:,} of the study's "
        f"{result.progress.trials_planned:,} trials{cost}."
    )


def needs_another_endpoint(plan: Plan, advice: Recommendation) -> bool:
    names = advice.arm or advice.baseline, advice.baseline
    ours, theirs = (plan.models[plan.arm_named(name).model] for name in names)
    return not ours.endpoints() & theirs.endpoints()


def next_step(analysis: Analysed, path: str | Path, policy_file: str | Path | None) -> Next:
    """`path` is the study or the run, as the user named it."""
    result, folder = analysis.result, analysis.run.folder.parent.parent
    given, study, advice = shlex.quote(str(path)), shlex.quote(str(folder)), result.recommendation
    check = Next("Next, to check this run", f"verify {given}")
    if result.complete and advice and advice.arm and advice.action != "keep":
        if not result.arms[advice.arm].policy:
            return check
        if needs_another_endpoint(analysis.run.plan, advice):
            words = f"Next, point your app at {result.model_of(advice.arm)}, and record it"
            return Next(words, "record after.jsonl -- python app.py")
        if not policy_file:
            return Next(
                f"Next, save the switch {AS_A_POLICY}", f"report {given} --policy policy.toml"
            )
        applied = f"--policy {shlex.quote(str(policy_file))}"
        words = "Next, try it on a tenth of your app's conversations"
        return Next(words, f"record rollout.jsonl {applied} --share 0.1 -- python app.py")
    if not (folder / STUDY_FILE).exists() or not advice or (result.complete and result.hops):
        return check
    if not result.complete:
        return _resume(analysis, study)
    if trouble(result):
        return Next("Next, make that change, and run", f"preflight {study}")
    if advice.action == "keep":
        words = "Next, add another change to study.toml, and see what testing it would cost"
        return Next(words, f"preflight {study}")
    edit = _UNDECIDED.get(_cause(result, advice) or "", ("", ""))[1]
    if edit or not result.traffic:
        return Next(f"Next, {edit or 'add tasks'}, and run", f"preflight {study}")
    return _add_tasks(result, advice, study)


def _resume(analysis: Analysed, study: str) -> Next:
    result, start = analysis.result, analysis.run.journal.starts[-1][1]
    if "run preflight" in (result.stop_reason or ""):
        return Next("Next, edit study.toml as it says above, and run", f"preflight {study}")
    adapters = ",".join(result.adapters if result.hops else result.adapters[:1])
    # A journal never names code to import.
    own = ", adding your --client" if any(each.operators_own for each in start.clients) else ""
    command = f"run {study} --adapter {adapters} --approve {start.approval.code}"
    return Next(f"Next, to go on{own}", command)
