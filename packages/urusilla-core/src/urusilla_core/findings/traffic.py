"""What a study of an app's own traffic adds to its report: what it covers, and how to apply it."""

import json
from collections import defaultdict
from collections.abc import Iterator

from urusilla_core.analysis.result import Recommendation, Result
from urusilla_core.canonical import clip
from urusilla_core.findings.summary import counted, listed

METHODS = {
    "agreement": "Success here is agreement with your logged replies, not correctness.",
    "questions": "Success here is answering generated questions about your data, not doing your "
    "agent's own job.",
}
_TOO_FEW_AGREE = (
    "suggests that the study does not call the model as your app does. Check the model's `name`, "
    "its `temperature` and `constrained_output`."
)
_PASTE = {
    "autogen": "AssistantAgent(..., model_context=urusilla_autogen.FormatContext({}))",
    "camel": "ChatAgent(..., model=urusilla_camel.with_format(backend, {}))",
}


def method_note(result: Result, advice: Recommendation | None) -> Iterator[str]:
    if not (note := METHODS.get(result.scored_by)):
        return
    if result.scored_by == "agreement" and advice and advice.baseline in result.arms:
        baseline = result.arms[advice.baseline]
        is_mostly_agreed = 2 * baseline.safe_successes >= baseline.trials
        note += (
            f" That favours what you send today. {advice.baseline} itself agreed in "
            f"{baseline.safe_successes:,} of {counted(baseline.trials, 'rerun')}, which "
            + ("shows the noise." if is_mostly_agreed else _TOO_FEW_AGREE)
        )
    if result.corrected_answers:
        note += (
            f" You have put in the right answer for {counted(result.corrected_answers, 'task')}."
        )
    yield note


def coverage(result: Result, advice: Recommendation) -> Iterator[str]:
    if not (traffic := result.traffic):
        return
    if traffic.logged_tokens and traffic.covered_tokens is not None:
        share = min(traffic.covered_tokens / traffic.logged_tokens, 1)
        text = f"The tasks come from calls whose messages hold {share:.0%} of the log's input."
        ours, theirs = (
            result.arms[name] for name in (advice.arm or advice.baseline, advice.baseline)
        )
        if ours is not theirs and ours.prompt_tokens and theirs.prompt_tokens:
            saved = 1 - ours.prompt_tokens / theirs.prompt_tokens
            text += (
                f" {advice.arm} cut those messages by {saved:.0%}, which would be "
                f"{saved * share:.0%} of all logged input. Nothing is projected for the rest."
            )
        yield text
    if advice.tasks_needed:
        more = advice.tasks_needed - result.tasks
        yield f"To add tasks from a longer log: urusilla-lab init STUDY --from LOG --add {more}"
    yield "The study's agents had no tools, so their choice of tools was not tested."


def disagreements(result: Result, most: int) -> list[str]:
    """The tasks on which some arm did not repeat the log, with those on which most did first."""
    controls = {advice.control for advice in result.each_recommendation()}
    by_task: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for trial in result.trials if result.scored_by == "agreement" else ():
        if trial.outcome == "wrong" and trial.arm not in controls:
            by_task[trial.task][trial.reason or ""].append(trial.arm)
    tasks = sorted(by_task, key=lambda task: -sum(map(len, by_task[task].values())))
    if not tasks:
        return []
    return [
        *(
            f"{clip(task, 40)}, {listed(list(dict.fromkeys(arms)))}: {reason}"
            for task in tasks[:most]
            for reason, arms in by_task[task].items()
        ),
        *[f"And {counted(len(tasks) - most, 'more task')}. `report --csv` lists them all."]
        * (len(tasks) > most),
        "Where the log was wrong, put the right answer in that task's `expected` in the task file. "
        "Then preflight and run again: the replies are scored anew, and nothing is sent.",
    ]


def lines_to_paste(result: Result) -> list[str]:
    lines = []
    for advice in result.each_recommendation() if result.traffic else ():
        if not (result.traffic and advice.arm and advice.arm != advice.baseline):
            continue
        arm, traffic = result.arms[advice.arm], result.traffic
        arguments = [json.dumps(arm.format)]
        arguments += [f"drop={list(arm.dropped_fields)!r}"] * bool(arm.dropped_fields)
        arguments += [f"teaching={arm.own_teaching!r}"] * (arm.own_teaching is not None)
        whom = " ".join(listed(traffic.agents).split()) or "the agents in the log"
        lines.append(f"# For {whom}{f', on {arm.model}' if arm.model else ''}:")
        for name in [traffic.framework] if traffic.framework else _PASTE:
            lines += [f"import urusilla_{name}", _PASTE[name].format(", ".join(arguments))]
    return lines
