"""How much of a plan is new, given the runs that its study already has."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from urusilla_core.running.journal.folder import earlier_runs
from urusilla_core.running.journal.index import JournalIndex
from urusilla_core.running.revisions import history
from urusilla_core.running.revisions.reuse import find_reusable
from urusilla_core.study.plan import Plan
from urusilla_core.study.stored_plan import StoredPlan

_WHY_CONTRACTS_CHANGE = (
    " Unless you changed `contract`, that is because it is inferred from all the answers together. "
    "An `answer_schema` on the new tasks keeps the others as they were."
)
_WHY_MESSAGES_CHANGE = (
    " Urusilla's message ids derive from each task's id, which is its row's number unless you give "
    "one. To reuse those calls, give each task the `id` that the last run's result shows."
)


@dataclass
class NewWork:
    calls: dict[str, int]
    changes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def new_work(folder: Path, stored: StoredPlan, adapters: list[str]) -> NewWork:
    plan, found = stored.plan, earlier_runs(folder)
    work = NewWork({}, warnings=found.problems)
    elsewhere: Counter[str] = Counter()
    fresh: dict[str, set[tuple[int, str]]] = {}  # by adapter
    for adapter in sorted({*adapters, *(run.adapter for run in found.runs)}):
        runs = [run for run in found.runs if run.adapter == adapter]
        own = next((run for run in runs if run.stored.revision == stored.revision), None)
        if own and own.journal.finished:
            work.calls[adapter] = 0
        elif plan.is_chain or not (runs or plan.traffic):
            answered = len(own.journal.replies()) if own else 0
            work.calls[adapter] = max(_planned_calls(plan) - answered, 0)
        else:
            others = (run for run in runs if run is not own)
            reuse = find_reusable(plan, own.journal if own else JournalIndex(), others)
            work.calls[adapter], fresh[adapter] = reuse.new_calls, reuse.fresh
            elsewhere |= reuse.elsewhere
    work.warnings += [
        f"{count:,} of these calls were already made to {url}, and would be paid for again. If "
        f'that was the same model, add same_model_as = "{url}" beside `base_url` to reuse them.'
        for url, count in elsewhere.items()
    ]
    if found.runs and all(run.stored.revision != stored.revision for run in found.runs):
        before = found.runs[-1].plan
        work.changes = list(history.changes(before, plan))
        if plan.is_preregistered or _asks_again(
            before, plan, fresh.get(found.runs[-1].adapter, set())
        ):
            work.warnings += _paying_again(before, plan)
    return work


def _planned_calls(plan: Plan) -> int:
    turns = sum(len(task.turns) for task in plan.tasks)
    aside = sum(len(talk.prompts) for talk in plan.side_talks())
    writers = sum(bool(plan.renderings[name].sender_teaching) for name in plan.first_order)
    written = writers * sum(bool(turn.relay) for turn in plan.turns())
    calls = turns * len(plan.first_order) + written
    return calls * plan.repetitions * len(plan.models) + aside


def _asks_again(before: Plan, plan: Plan, fresh: set[tuple[int, str]]) -> bool:
    """Whether a task and arm of the last run need a new call. An older run may still have it."""
    tasks = {task.fingerprint for task in before.tasks}
    arms = {arm.name for arm in plan.arms if arm.rendering in before.first_order}
    return any(plan.tasks[task].fingerprint in tasks and arm in arms for task, arm in fresh)


def _paying_again(before: Plan, plan: Plan) -> list[str]:
    if plan.is_preregistered:
        return ["A preregistered study reuses no call, so this revision pays for all of them."]
    if plan.seed != before.seed:
        return ["A new `seed` asks for a fresh sample, so this revision reuses no call."]
    why = {"contract": _WHY_CONTRACTS_CHANGE}
    if plan.urusilla and any(old.id != new.id for old, new in history.same_tasks(before, plan)):
        why["message"] = _WHY_MESSAGES_CHANGE
    warnings = [
        f"The {part} changed in {count:,} prompt(s) of the last run, which are sent again."
        + why.get(part, "")
        for part, count in history.changed_prompts(before, plan).items()
    ]
    if (old := before.sender) and plan.sender and old != plan.sender:
        keep = f" To keep the last run's, set sender_output_tokens = {old.max_output_tokens}."
        warnings.append(
            "The sender's brief or output limit changed, so all its messages are paid for again."
            + (keep if old.max_output_tokens != plan.sender.max_output_tokens else "")
        )
    had, has = ({model.identity() for model in each.models} for each in (before, plan))
    framings = {(each.system, each.constrained_output, each.json_mode) for each in (before, plan)}
    if len(framings) > 1 or (had - has and has - had):
        warnings.append(
            "The system prompt, `constrained_output` or a model's own settings changed. That can "
            "change any reply, so the last run's calls that it touches are sent again."
        )
    return warnings
