"""Lists a study's revisions, since a threshold moved after a look is something to know."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.running.journal.entries import Revision
from urusilla_core.running.journal.folder import Run
from urusilla_core.study import prompts
from urusilla_core.study.plan import OWN_TEXT, Part, Plan, PlannedTask
from urusilla_core.study.stored_plan import StoredPlan

_SETTINGS = (
    *("id", "seed", "repetitions", "baseline", "retries", "repairs", "replies", "teaching"),
    *("constrained_output", "json_mode", "accepted_tasks", "sealed", "currency", "system"),
    "tools_shown",
)


def revisions(runs: list[Run], current: StoredPlan, now: str) -> tuple[Revision, ...]:
    """A revision whose folder is gone stays in the later ones' lists."""
    known = {
        each.id: each for run in runs for _, start in run.journal.starts for each in start.revisions
    }
    before, runs = None, sorted(runs, key=lambda run: run.started_at)
    plans = [(run.stored, run.started_at) for run in runs]
    for stored, at in [*plans, (current, now)]:
        if stored.revision not in known:
            known[stored.revision] = Revision(
                id=stored.revision,
                started_at=at,
                changes=tuple(changes(before, stored.plan)) if before else (),
                candidates=_candidates(stored.plan),
                adds_data=before is None or _adds_data(before, stored.plan),
                complete=False,
            )
        before = stored.plan
    for run in runs:
        if run.journal.finished:
            known[run.stored.revision] = replace(known[run.stored.revision], complete=True)
    return tuple(sorted(known.values(), key=lambda each: each.started_at))


def _candidates(plan: Plan) -> tuple[str, ...]:
    def identity(name: str) -> str:
        each = plan.renderings[name]
        own = name if each.format == OWN_TEXT else ""
        more = [canonical.dumps(each.policy.as_data())] if each.policy else []
        return canonical.fingerprint(
            [each.format, own, each.teaching, each.reply, *each.drop, *more]
        )

    if not plan.decides_across_models:
        return tuple(identity(name) for name in plan.candidates)
    (contest,) = plan.contests()
    arms = (arm for arm in plan.arms if arm.name in contest.candidates)
    return tuple(
        canonical.fingerprint([identity(a.rendering), plan.models[a.model].name]) for a in arms
    )


def _fingerprints(plan: Plan) -> Counter[str]:
    return Counter(task.fingerprint for task in plan.tasks)


def _adds_data(old: Plan, new: Plan) -> bool:
    more = new.repetitions > old.repetitions or new.seed != old.seed
    return more or bool(_fingerprints(new) - _fingerprints(old))


def same_tasks(old: Plan, new: Plan) -> Iterator[tuple[PlannedTask, PlannedTask]]:
    by_id = {(task.fingerprint, task.id): task for task in old.tasks}
    by_content = {task.fingerprint: task for task in old.tasks}
    for task in new.tasks:
        if earlier := by_id.get((task.fingerprint, task.id)) or by_content.get(task.fingerprint):
            yield earlier, task


def changes(old: Plan, new: Plan) -> Iterator[str]:
    yield from _changed_fields(old, new, _SETTINGS)
    yield from _changed_fields(old.scoring, new.scoring, old.scoring.__struct_fields__)
    if old.sender and new.sender:
        edits = _changed_fields(old.sender, new.sender, old.sender.__struct_fields__)
        yield from (f"the sender's {edit}" for edit in edits)
    elif old.sender or new.sender:
        yield f"{'a model' if new.sender else 'the harness'} now writes the messages"
    ids = [plan.model_ids or ("",) * len(plan.models) for plan in (old, new)]
    models = dict(zip(ids[0], old.models, strict=True))
    if bool(old.model_ids) != bool(new.model_ids):  # [model] goes on as the first of [[models]]
        models = {ids[1][0]: old.models[0]}
    for name, model in zip(ids[1], new.models, strict=True):
        if name in models:
            edits = _changed_fields(models[name], model, model.__struct_fields__)
            yield from (f"{name}: {edit}" if name else edit for edit in edits)
    if (old.other_models or ()) != (new.other_models or ()):
        yield "the judge, or the model of some tasks or arms, changed"
    before, after = ({arm.name: arm for arm in plan.arms} for plan in (old, new))
    for verb, names in (("added", after.keys() - before), ("removed", before.keys() - after)):
        if names:
            yield f"arms {verb}: {', '.join(sorted(names))}"
    for name in sorted(old.renderings.keys() & new.renderings):
        edits = _changed_fields(
            old.renderings[name], new.renderings[name], ("format", "teaching", "drop", "policy")
        )
        yield from (f"{name}: {edit}" for edit in edits)
    routes = ({(a.fallback, a.routed) for a in plan.arms} - {(None, False)} for plan in (old, new))
    if next(routes) != next(routes):
        yield "the fallback or the route changed"
    had, has = _fingerprints(old), _fingerprints(new)
    answers = sum(
        not canonical.same(a.answer_keys(), b.answer_keys()) for a, b in same_tasks(old, new)
    )
    counts = {
        "task(s) added": (has - had).total(),
        "task(s) removed": (had - has).total(),
        "task(s) got another expected or forbidden answer": answers,
    }
    yield from (f"{count:,} {what}" for what, count in counts.items() if count)
    for part, count in changed_prompts(old, new).items():
        yield f"the {part} changed in {count:,} prompt(s)"
    was, now = ([a.name for a in plan.arms if a.is_overall_baseline] for plan in (old, new))
    if was != now:
        yield f"every model is now set against {now[0] if now else 'its own baseline'}"
    yield from _changed_fields(old.rules, new.rules, ("objective", "stop"))


def _changed_fields(old: object, new: object, names: tuple[str, ...]) -> Iterator[str]:
    def shown(value: Any) -> str:
        return canonical.clip(
            canonical.minified(msgspec.to_builtins(None if value is msgspec.UNSET else value)), 80
        )

    for name in names:
        if (was := getattr(old, name)) != (now := getattr(new, name)):
            yield f"{name} changed from {shown(was)} to {shown(now)}"


def changed_prompts(old: Plan, new: Plan) -> Counter[str]:
    """For tasks and arms that both plans have, how many prompts differ in each part."""
    is_enforced = all(plan.constrained_output and not plan.json_mode for plan in (old, new))

    def parts(plan: Plan, task: PlannedTask, name: str) -> set[tuple[int, Part]]:
        sent = [m for m in prompts.whole_task(plan, task, name) if m.role != "system"]
        found = {(turn, part) for turn, message in enumerate(sent) for part in message.parts}
        if offer := plan.offer(task, name):
            found.add((0, Part("tools", msgspec.json.encode(offer).decode())))
        if is_enforced:  # the provider gets the schema, whatever the prompt says of it
            schemas = (plan.contracts[turn.contract].schema for turn in task.turns)
            found |= {(turn, Part("contract", schema)) for turn, schema in enumerate(schemas)}
        return found

    changed: Counter[str] = Counter()
    names = set(old.first_order) & set(new.first_order)
    for before, after in same_tasks(old, new):
        for name in names:
            differing = parts(old, before, name) ^ parts(new, after, name)
            changed.update({part.kind for _, part in differing})
    return Counter(dict(sorted(changed.items())))
