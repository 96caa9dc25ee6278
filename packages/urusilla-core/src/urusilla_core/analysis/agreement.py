"""Where each arm's replies agree with the log and where not, for a grader that sorts them."""

from collections import Counter, defaultdict

from urusilla_core.analysis.result import Agreement, Disagreement, ToolAgreement
from urusilla_core.running.scripts.replay import MatchedSet, RunState
from urusilla_core.study.plan import Plan


def agreement(plan: Plan, state: RunState) -> Agreement | None:
    if not plan.grader.mismatches:
        return None
    trials: dict[str, Counter[str]] = defaultdict(Counter)
    agreed: dict[str, Counter[str]] = defaultdict(Counter)
    disagreements = []
    for matched in (each for receiver in state.receivers for each in receiver.sets):
        tool = plan.grader.group(plan.tasks[matched.task].turns[0])
        for trial in matched.trials:
            if trial.outcome:
                trials[tool][trial.arm] += 1
                agreed[tool][trial.arm] += trial.outcome.grade == "success"
        disagreements += _disagreements(plan, matched)
    kinds: dict[str, Counter[str]] = {arm.name: Counter() for arm in plan.arms}
    for each in disagreements:
        kinds[each.arm][each.kind] += 1
    commonest = sorted(trials, key=lambda tool: (-trials[tool].total(), tool))
    return Agreement(
        {tool: ToolAgreement(dict(trials[tool]), dict(agreed[tool])) for tool in commonest},
        {arm: dict(sorted(counts.items())) for arm, counts in kinds.items()},
        disagreements,
    )


def _disagreements(plan: Plan, matched: MatchedSet) -> list[Disagreement]:
    grader, task, found = plan.grader, plan.tasks[matched.task], []
    baselines = {arm.name for arm in plan.arms if arm.rendering == plan.baseline}
    rerun = next((trial.outcome for trial in matched.trials if trial.arm in baselines), None)
    rerun_agreed = rerun.grade == "success" if rerun and rerun.grade != "call-failed" else None
    for trial in matched.trials:
        score = trial.outcome.scores[-1] if trial.outcome else None
        if score and score.mismatch and (reply := trial.steps[-1].attempts[-1].settled):
            found.append(
                Disagreement(
                    task.id,
                    matched.repetition + 1,
                    trial.arm,
                    score.mismatch,
                    grader.describe(task.turns[0].expected),
                    grader.describe(grader.as_expected(reply.message())),
                    rerun_agreed,
                )
            )
    return found
