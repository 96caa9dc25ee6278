"""What keeps an arm from being advised: harm to one tool, invented values, or unjudged prose."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from decimal import Decimal
from typing import Any

from urusilla_core.analysis.decision import groups
from urusilla_core.analysis.decision.groups import Match
from urusilla_core.analysis.result import (
    Count,
    ExtraSpend,
    Invented,
    JudgeResult,
    Safeguards,
    Shortfall,
    rounded,
)
from urusilla_core.running.journal.index import Attempt, charged
from urusilla_core.running.scripts.replay import Job, RunState, judge_passed
from urusilla_core.running.scripts.trial import UNKNOWN_GRADES
from urusilla_core.study import judging
from urusilla_core.study.grading.graders.tool_calls import INVENTED
from urusilla_core.study.plan import Arm, Group, Plan, money

MOST_UNJUDGED = 10  # percent


class Checks:
    """Of the trials so far, guards included."""

    def __init__(self, plan: Plan, state: RunState) -> None:
        self._plan = plan
        self._state = state
        self._tasks = plan.with_guards
        self._arms = {arm.name: arm for arm in plan.arms}
        self._baselines = {name: c.baseline for c in plan.contests() for name in c.candidates}
        self._has_judge = judge_passed(plan, state.judge_test)
        self._prose = _with_prose(plan)
        self._grades: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._invented: dict[str, set[int]] = defaultdict(set)
        for matched in (*state.guards(), *state.sets()):
            for trial in matched.trials:
                if trial.outcome:
                    self._grades[trial.arm][matched.task].append(trial.outcome.grade)
                    if any(each and each.mismatch == INVENTED for each in trial.outcome.scores):
                        self._invented[trial.arm].add(matched.task)

    def _matches(self, arm: str, baseline: str) -> dict[Group, list[Match]]:
        found: dict[Group, list[Match]] = defaultdict(list)
        for index in sorted(self._grades[arm].keys() & self._grades[baseline].keys()):
            pairs = zip(self._grades[arm][index], self._grades[baseline][index], strict=False)
            if not (known := [pair for pair in pairs if not {*pair} & {*UNKNOWN_GRADES}]):
                continue
            task = self._tasks[index]
            shares = (side.count("success") / len(known) for side in zip(*known, strict=True))
            match = Match(self._unit(index), *shares)
            for group in self._plan.groups_of(task):
                found[group].append(match)
        return found

    def shortfalls(self, level: float = groups.TO_BLOCK) -> dict[str, list[Shortfall]]:
        """By candidate, the groups on which it is credibly worse than its baseline."""
        found = {}
        for arm, baseline in self._baselines.items():
            matches = self._matches(arm, baseline)
            # The agent of a log that has only one is no part of the tasks, but all of them.
            if len(agents := [each for each in matches if each.kind == "agent"]) == 1:
                del matches[agents[0]]
            if worse := groups.credibly_worse(matches, level):
                found[arm] = [_shortfall(each, matches[each]) for each in worse]
        return found

    def invents(self, level: float = groups.TO_BLOCK) -> dict[str, Invented]:
        """The candidates that make up values more often than their baseline does.

        Where two steps are right, an arm can agree with the log as often and still do this harm.
        """
        found = {}
        for arm, baseline in self._baselines.items():
            tasks = sorted(self._grades[arm].keys() & self._grades[baseline].keys())
            ours, theirs = (self._invented[name].intersection(tasks) for name in (arm, baseline))
            matches = [Match(self._unit(at), at not in ours, at not in theirs) for at in tasks]
            is_credible = bool(groups.credibly_worse({arm: matches}, level))
            allowed = self._plan.scoring.success_margin / 100 * len(tasks)
            if is_credible or len(ours) - len(theirs) > allowed:
                found[arm] = Invented(len(tasks), len(ours), len(theirs), is_credible)
        return found

    def _unit(self, index: int) -> Hashable:
        conversation = self._tasks[index].conversation
        return index if conversation is None else conversation

    def _always_failed(self) -> dict[str, list[Shortfall]]:
        """By candidate, the groups on which it never succeeded, and its baseline did twice."""
        found = {}
        for arm, baseline in self._baselines.items():
            every = (_shortfall(*each) for each in self._matches(arm, baseline).items())
            if failed := [each for each in every if not each.agreed and each.baseline_agreed > 1]:
                found[arm] = failed
        return found

    def unjudged(self) -> list[str]:
        """The candidates that call another model or effort, and whose prose nobody has read."""
        return [
            name
            for name in self._baselines
            if (moved := self._moved(self._arms[name]))
            and max(
                self._unjudged_percent(name, tasks)
                for tasks in (moved, range(len(self._plan.tasks)))
            )
            > MOST_UNJUDGED
        ]

    def _unchecked(self) -> list[str]:
        """The candidates that leave something out, and whose prose nobody has read."""
        return [
            name
            for name in self._baselines
            if self._plan.renderings[self._arms[name].rendering].as_policy().losses()
            and self._unjudged_percent(name, range(len(self._plan.tasks))) > MOST_UNJUDGED
        ]

    def _moved(self, arm: Arm) -> list[int]:
        plan, baseline = self._plan, self._arms[self._baselines[arm.name]]
        return [
            index
            for index, task in enumerate(plan.tasks)
            if plan.model_for(task, arm.rendering, arm.model).identity()
            != plan.model_for(task, baseline.rendering, baseline.model).identity()
        ]

    def _unjudged_percent(self, arm: str | None, tasks: Iterable[int]) -> float:
        plan, tasks = self._plan, list(tasks)
        if not plan.grader.sends_whole_call:
            return prose_percent(plan)
        if not self._has_judge:
            return 100 * len(self._prose.intersection(tasks)) / len(tasks)
        arms = [arm, self._baselines[arm]] if arm else self._baselines.values()
        run = [[g for name in arms for g in self._grades[name].get(i, ())] for i in tasks]
        return 100 * sum("unjudged" in each for each in run) / max(sum(map(bool, run)), 1)

    def _too_few_calls(self) -> dict[str, int]:
        """By tool, the calls on which the baseline agreed, and so could show another arm's harm."""
        baseline = self._plan.contests()[0].baseline
        matches, found = self._matches(baseline, baseline), {}
        for name in self._plan.tools_shown:
            agreed = [each for each in matches[Group("tool", name)] if each.theirs > 0.5]
            if len({each.conversation for each in agreed}) < groups.FEWEST_CONVERSATIONS:
                found[name] = len(agreed)
        return found

    def result(self) -> Safeguards:
        plan, state = self._plan, self._state
        guards = [job for each in state.guards() for job in each.trials if not job.is_shared]
        everything = range(len(plan.tasks))
        worse_on = self.shortfalls()
        return Safeguards(
            prose_percent=rounded(prose_percent(plan)),
            unjudged_percent=rounded(
                max(self._unjudged_percent(arm, everything) for arm in (None, *self._baselines))
            ),
            unjudged_arms=self.unjudged(),
            worse_on=worse_on,
            always_failed={k: v for k, v in self._always_failed().items() if k not in worse_on},
            too_few_calls=self._too_few_calls(),
            guards=_spend(plan, [attempt for job in guards for attempt in job.attempts()]),
            judge=self._judge(),
            unchecked_arms=self._unchecked(),
            invents=self.invents(),
        )

    def _judge(self) -> JudgeResult | None:
        if not (judge := self._plan.judge):
            return None
        answers = [job.outcome for job in self._state.judge_test if job.outcome]
        marks = judging.marks(judge.test, answers) if self._has_judge is not None else {}
        return JudgeResult(
            model=self._plan.callees[judge.callee].name,
            passed=self._has_judge,
            test={kind: Count(*each) for kind, each in marks.items()},
            spend=_spend(self._plan, list(_judge_calls(self._state.jobs()))),
        )


def _shortfall(group: Group, matches: list[Match]) -> Shortfall:
    return Shortfall(
        *group,
        tasks=len(matches),
        agreed=sum(each.ours > 0.5 for each in matches),
        baseline_agreed=sum(each.theirs > 0.5 for each in matches),
    )


def _with_prose(plan: Plan) -> set[int]:
    return {index for index, task in enumerate(plan.tasks) if task.has_prose}


def prose_percent(plan: Plan) -> float:
    if plan.grader.sends_whole_call:
        return 100 * len(_with_prose(plan)) / len(plan.tasks)
    if plan.traffic and isinstance(plan.traffic.prose_percent, float | int):
        return plan.traffic.prose_percent
    # Questions stand in for replies that cannot be compared, which are prose.
    return 0 if plan.grader.measures_agreement else 100


def _judge_calls(jobs: Iterable[Job[Any]]) -> Iterator[Attempt]:
    return (attempt for job in jobs for step in job.judging for attempt in step.attempts)


def _spend(plan: Plan, attempts: list[Attempt]) -> ExtraSpend:
    if not all(attempt.bill for attempt in attempts):
        return ExtraSpend(len(attempts), None, None)
    spent = charged(attempts, plan.callees)
    is_priced = all(plan.callees[attempt.call.receiver].prices for attempt in attempts)
    return ExtraSpend(
        len(attempts), spent.tokens, money(Decimal(spent.cost)) if is_priced else None
    )
