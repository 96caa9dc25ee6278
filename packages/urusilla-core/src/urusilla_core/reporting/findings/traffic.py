"""What a study of an app's own traffic adds to its report: what it covers, and what differed."""

import math
from collections import defaultdict
from collections.abc import Iterator

from urusilla_core.analysis.result import Disagreement, Recommendation, Result
from urusilla_core.base.canonical import clip
from urusilla_core.reporting.blocks import (
    Block,
    Items,
    Text,
    texts,
)
from urusilla_core.reporting.findings.explanations import is_control
from urusilla_core.reporting.text import counted, listed, rounded_up

_HOW_TO_CORRECT = (
    "Where the log was wrong, put the right answer in that task's `expected` in the task file. "
    "Then preflight and run again: the replies are scored anew, and nothing is sent."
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


def disagreements(result: Result, most: int) -> list[Block]:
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
    return [Items(lines), *texts(_closing(len(tasks), most, "--csv"))] if lines else []


def _beside_the_log(result: Result, found: list[Disagreement], most: int) -> list[Block]:
    """Calls on which the baseline's rerun agreed come first: there the change may be the cause."""
    by_task: dict[str, list[Disagreement]] = defaultdict(list)
    for each in sorted(found, key=lambda each: not each.baseline_agreed):
        by_task[each.task].append(each)
    blocks: list[Block] = []
    for task, own in list(by_task.items())[:most]:
        rerun = " (the baseline's rerun agreed)" if own[0].baseline_agreed else ""
        lines = [f"logged: {own[0].logged}"]
        by_reply: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for each in own:
            by_reply[each.kind, each.given][each.arm] = None
        for (kind, given), arms in by_reply.items():
            words = result.grader.mismatches.get(kind, kind)
            lines.append(f"{listed(list(arms))} gave {words}: {' '.join(given.split())}")
        blocks += [Text(f"{clip(task, 40)}{rerun}", "note"), Items(lines)]
    return [*blocks, *texts(_closing(len(by_task), most, "--json"))]


def _closing(tasks: int, shown: int, flag: str) -> Iterator[str]:
    if tasks > shown:
        yield f"And {counted(tasks - shown, 'more task')}. `report {flag}` lists them all."
    if tasks:
        yield _HOW_TO_CORRECT
