"""What a study of an app's own traffic adds to its report: what it covers, and what differed."""

from collections import defaultdict
from collections.abc import Iterator

from urusilla_core.analysis.result import Disagreement, Result
from urusilla_core.base.canonical import clip
from urusilla_core.reporting.blocks import Block, Items, Text, texts
from urusilla_core.reporting.text import counted, listed
from urusilla_core.reporting.views.findings.naming import is_control
from urusilla_core.reporting.views.findings.savings import covered_input

_MOST_JUDGED = 3
_HOW_TO_CORRECT = (
    "Where the log was wrong, put the right answer in that task's `expected` in the task file. "
    "Then preflight and run again: the replies are scored anew, and nothing is sent."
)


def coverage(result: Result) -> Iterator[str]:
    if (share := covered_input(result)) and share < 1:
        yield (
            f"The tasks stand for calls that hold {share:.0%} of the log's input. Amounts are for "
            "those calls, and no saving is counted for the rest."
        )
    if result.conversations:
        yield "Every range counts a conversation once, since its calls tend to fail together."
    if result.traffic and not result.tools_shown:
        yield "The study's agents had no tools, so their choice of tools was not tested."
    if count := result.corrected_answers:
        yield f"You have put in the right answer for {counted(count, 'task')}."


def disagreements(result: Result, most: int) -> list[Block]:
    """The tasks on which some arm did not repeat the log, with those on which most did first."""
    controls = {name for name in result.arms if is_control(result, name)}
    if result.agreement:
        own = [each for each in result.agreement.disagreements if each.arm not in controls]
        tasks = len({each.task for each in own})
        return [*_beside_the_log(result, own, most), *texts(_closing(tasks, most, "--json"))]
    by_task: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for trial in result.trials if result.grader.measures_agreement else ():
        if trial.outcome == "wrong" and trial.arm not in controls:
            by_task[trial.task][trial.reason or ""].append(trial.arm)
    order = sorted(by_task, key=lambda task: -sum(map(len, by_task[task].values())))
    lines = [
        f"{clip(task, 40)}, {listed(list(dict.fromkeys(arms)))}: {reason}"
        for task in order[:most]
        for reason, arms in by_task[task].items()
    ]
    return [Items(lines), *texts(_closing(len(order), most, "--csv"))] if lines else []


def judged(result: Result) -> list[Block]:
    """A few of the replies that a judge found to differ from the log's."""
    every = result.agreement.disagreements if result.agreement else []
    own = [each for each in every if each.judges_reason and not is_control(result, each.arm)]
    return _beside_the_log(result, own, _MOST_JUDGED)


def _beside_the_log(result: Result, found: list[Disagreement], most: int) -> list[Block]:
    """Calls on which the baseline's rerun agreed come first: there the change may be the cause."""
    by_task: dict[str, list[Disagreement]] = defaultdict(list)
    for each in sorted(found, key=lambda each: not each.baseline_agreed):
        by_task[each.task].append(each)
    blocks: list[Block] = []
    for task, own in list(by_task.items())[:most]:
        rerun = " (the baseline succeeded)" if own[0].baseline_agreed else ""
        lines = [f"logged: {own[0].logged}"]
        by_reply: dict[tuple[str, str, str | None], dict[str, None]] = defaultdict(dict)
        for each in own:
            by_reply[each.kind, each.given, each.judges_reason][each.arm] = None
        for (kind, given, reason), arms in by_reply.items():
            words = result.grader.mismatches.get(kind, kind)
            lines.append(f"{listed(list(arms))} gave {words}: {' '.join(given.split())}")
            if reason:
                lines.append(f"the judge's reason: {reason}")
        blocks += [Text(f"{clip(task, 40)}{rerun}", "note"), Items(lines)]
    return blocks


def _closing(tasks: int, shown: int, flag: str) -> Iterator[str]:
    if tasks > shown:
        yield f"And {counted(tasks - shown, 'more task')}. `report {flag}` lists them all."
    if tasks:
        yield _HOW_TO_CORRECT
