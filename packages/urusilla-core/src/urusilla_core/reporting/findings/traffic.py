"""What a study of an app's own traffic adds to its report: what it covers, and how to apply it."""

import math
from collections import defaultdict
from collections.abc import Iterator

from urusilla_core.analysis.result import Disagreement, Recommendation, Result
from urusilla_core.base.canonical import clip
from urusilla_core.reporting.findings.explanations import is_control
from urusilla_core.reporting.findings.summary import counted, listed, rounded_up

_TOO_FEW_AGREE = (
    "suggests that the study does not call the model as your app does. Check the model's `name`, "
    "its `temperature` and `constrained_output`."
)
_HOW_TO_CORRECT = (
    "Where the log was wrong, put the right answer in that task's `expected` in the task file. "
    "Then preflight and run again: the replies are scored anew, and nothing is sent."
)


def method_note(result: Result, advice: Recommendation | None) -> Iterator[str]:
    if not (note := result.grader.meaning):
        return
    if result.grader.measures_agreement and advice and advice.baseline in result.arms:
        note += f" {_what_agreement_favours(result, advice)}"
    if result.corrected_answers:
        note += (
            f" You have put in the right answer for {counted(result.corrected_answers, 'task')}."
        )
    yield note


def _what_agreement_favours(result: Result, advice: Recommendation) -> str:
    baseline, logged = result.arms[advice.baseline], result.traffic and result.traffic.model
    agreed = f"agreed in {baseline.safe_successes:,} of {counted(baseline.trials, 'rerun')}"
    if len(set(result.models)) > 1 or (logged and logged != result.model_of(advice.baseline)):
        others = [
            f"{name} in {arm.safe_successes:,} of {arm.trials:,}"
            for name, arm in result.arms.items()
            if name != advice.baseline and name.partition("@")[0] == result.baseline
        ]
        return (
            f"Agreement favours the logged model{f', {logged}' if logged else ''}: another model "
            "may differ from it and be right, or wrong. "
            f"{listed([f'{advice.baseline} {agreed}', *others])}."
        )
    noise = "shows the noise" + ("." if logged else ", if this is the model that wrote the log.")
    return (
        f"Agreement favours what you send today. {advice.baseline} itself {agreed}, which "
        f"{noise if 2 * baseline.safe_successes >= baseline.trials else _TOO_FEW_AGREE}"
    )


def coverage(result: Result, advice: Recommendation) -> Iterator[str]:
    if not (traffic := result.traffic):
        return
    if traffic.logged_tokens and traffic.covered_tokens is not None:
        share = min(traffic.covered_tokens / traffic.logged_tokens, 1)
        sent = "messages and tools" if result.tools_shown else "messages"
        text = f"The tasks come from calls whose {sent} hold {share:.0%} of the log's input."
        ours, theirs = (
            result.arms[name] for name in (advice.arm or advice.baseline, advice.baseline)
        )
        is_comparable = ours is not theirs and ours.model == theirs.model
        if is_comparable and ours.prompt_tokens and theirs.prompt_tokens:
            saved = 1 - ours.prompt_tokens / theirs.prompt_tokens
            text += f" {advice.arm} cut those {sent} by {saved:.0%}"
            text += (
                f", which would be {saved * share:.0%} of all logged input. Nothing is projected "
                "for the rest."
                if round(share, 2) < 1
                else "."
            )
        yield text
    if advice.tasks_needed and advice.arm:
        more = rounded_up(advice.tasks_needed - result.tasks)
        yield f"To add tasks from a longer log: urusilla-lab init STUDY --from LOG --add {more}"
    if advice.tasks_needed and result.conversations:
        more = math.ceil(result.conversations * (advice.tasks_needed / result.tasks - 1))
        yield (
            f"That count assumes about {rounded_up(more):,} new conversations. "
            "More calls from the same ones settle little."
        )
    if result.conversations:
        yield (
            f"The {result.tasks:,} tasks come from "
            f"{counted(result.conversations, 'conversation')}. "
            "Every range counts a conversation once, since its calls tend to fail together."
        )
    if not result.tools_shown:
        yield "The study's agents had no tools, so their choice of tools was not tested."


def disagreements(result: Result, most: int) -> list[str]:
    """The tasks on which some arm did not repeat the log, with those on which most did first."""
    controls = {name for name in result.arms if is_control(result, name)}
    if result.agreement:
        own = [each for each in result.agreement.disagreements if each.arm not in controls]
        return _beside_the_log(result, own, most)
    by_task: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for trial in result.trials if result.grader.measures_agreement else ():
        if trial.outcome == "wrong" and trial.arm not in controls:
            by_task[trial.task][trial.reason or ""].append(trial.arm)
    tasks = sorted(by_task, key=lambda task: -sum(map(len, by_task[task].values())))
    lines = [
        f"{clip(task, 40)}, {listed(list(dict.fromkeys(arms)))}: {reason}"
        for task in tasks[:most]
        for reason, arms in by_task[task].items()
    ]
    return [*lines, *_closing(len(tasks), most, "--csv")]


def _beside_the_log(result: Result, found: list[Disagreement], most: int) -> list[str]:
    """Calls on which the baseline's rerun agreed come first: there the change may be the cause."""
    by_task: dict[str, list[Disagreement]] = defaultdict(list)
    for each in sorted(found, key=lambda each: not each.baseline_agreed):
        by_task[each.task].append(each)
    lines = []
    for task, own in list(by_task.items())[:most]:
        rerun = " (the baseline's rerun agreed)" if own[0].baseline_agreed else ""
        lines += [f"{clip(task, 40)}{rerun}", f"  logged: {own[0].logged}"]
        by_reply: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for each in own:
            by_reply[each.kind, each.given][each.arm] = None
        for (kind, given), arms in by_reply.items():
            words = result.grader.mismatches.get(kind, kind)
            lines.append(f"  {listed(list(arms))} gave {words}: {' '.join(given.split())}")
    return [*lines, *_closing(len(by_task), most, "--json")]


def _closing(tasks: int, shown: int, flag: str) -> Iterator[str]:
    if tasks > shown:
        yield f"And {counted(tasks - shown, 'more task')}. `report {flag}` lists them all."
    if tasks:
        yield _HOW_TO_CORRECT
