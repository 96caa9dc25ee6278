"""Builds the plan from a study's files. The same files give the same plan on any machine."""

import os
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from urusilla_core import canonical
from urusilla_core.errors import DecodeError, InputError, ValidationError
from urusilla_core.study import (
    arms,
    challenge,
    contract,
    families,
    matching,
    prompts,
    release,
    scoring,
    study_file,
    tokens,
    wording,
)
from urusilla_core.study.estimate_file import ESTIMATES_FILE
from urusilla_core.study.hops import freeze_hops
from urusilla_core.study.plan import (
    PLAN_FILE,
    PLAN_FORMAT,
    Contract,
    Plan,
    PlannedTask,
    PlannedTurn,
    Terms,
)
from urusilla_core.study.receipt import RECEIPT_FILE
from urusilla_core.study.settings import Ceilings, Settings
from urusilla_core.study.task import STANDARD_ARMS, Task, TaskSet, Turn
from urusilla_core.study.task_files import read_rows
from urusilla_core.study.task_rows import tasks_from

_MIN_LAB_TURNS = 3
_MAX_ARMS = 12


@dataclass(frozen=True)
class Frozen:
    plan: Plan
    settings: Settings
    task_set: TaskSet


def freeze(folder: Path) -> Frozen:
    """Render every arm of every task, and refuse the study unless they are matched."""
    settings = study_file.load_settings(folder)
    _check_inputs_are_not_outputs(folder, settings)
    task_set = _load_tasks(folder, settings)
    names = (*STANDARD_ARMS, *_extra_arms(task_set.tasks))
    planner = _TaskPlanner(settings, task_set.tasks)
    tasks = tuple(planner.plan(task) for task in task_set.tasks)
    own_formats = settings.replies == "own-format"
    plan = Plan(
        format=PLAN_FORMAT,
        id=settings.id,
        seed=settings.seed,
        repetitions=settings.repetitions,
        arms=names,
        first_order=tuple(sorted(names, key=lambda arm: canonical.digest([settings.seed, arm]))),
        model=settings.model,
        currency=settings.currency,
        terms=_terms(folder, settings),
        retries=settings.limits.retries,
        repairs=settings.limits.repairs,
        fallback=settings.fallback,
        route=settings.route,
        replies=settings.replies,
        constrained_output=settings.constrained_output,
        sealed=settings.sealed,
        scoring=settings.scoring,
        # Only a preregistration freezes who ran it: others may say so when they convert.
        operator=settings.operator if settings.lab else None,
        lab=settings.lab,
        challenge_id=task_set.challenge_id,
        system=wording.SYSTEM,
        repair_text=wording.REPAIR,
        teaching=settings.teaching,
        teaching_text=_teaching_text(folder, settings),
        hops=(),
        contracts=tuple(
            Contract(schema, wording.contract_lines(schema, own_formats=own_formats))
            for schema in planner.schemas
        ),
        tasks=tasks,
    )
    if settings.route == "adaptive":
        plan = replace(plan, tasks=tuple(_routed(plan, task) for task in tasks))
    if settings.lab:
        plan = replace(plan, hops=freeze_hops(plan, settings.lab, settings.hops))
    return Frozen(plan, settings, task_set)


def _check_inputs_are_not_outputs(folder: Path, settings: Settings) -> None:
    for name in filter(None, (settings.tasks, settings.capsule, settings.limits.shared)):
        path = Path(os.path.normpath(folder.absolute() / name))
        is_beside = path.parent == Path(os.path.normpath(folder.absolute()))
        if is_beside and path.name.lower() in (PLAN_FILE, RECEIPT_FILE, ESTIMATES_FILE):
            raise InputError(
                f"{folder / name}: preflight writes a file of that name. Rename yours."
            )


def _load_tasks(folder: Path, settings: Settings) -> TaskSet:
    if settings.tasks.startswith("builtin:"):
        count = settings.task_count or families.DEFAULT_COUNT
        return families.generate(settings.tasks.removeprefix("builtin:"), count, settings.seed)
    rows = read_rows(folder / settings.tasks, settings.columns)
    if challenge.is_challenge(rows[0]):
        return challenge.challenge_task(rows)
    return tasks_from(rows[: settings.task_count], settings.columns)


def _extra_arms(tasks: list[Task]) -> list[str]:
    names = {arm for task in tasks for turn in task.turns for arm in turn.brief.authored}
    names -= set(STANDARD_ARMS)
    if len(names) + len(STANDARD_ARMS) > _MAX_ARMS:
        raise InputError(f"{tasks[0].place}: a study has at most {_MAX_ARMS} arms. Drop some.")
    for task in tasks:
        for turn in task.turns:
            if missing := names - turn.brief.authored.keys():
                raise InputError(
                    f"{task.place}: task {task.id!r} lacks the arm {min(missing)!r}, which other "
                    "tasks have. Give every task, and every turn, the same `arms`."
                )
    return sorted(names)


def _teaching_text(folder: Path, settings: Settings) -> str:
    if settings.teaching == "capsule":
        return release.capsule_text(folder / settings.capsule if settings.capsule else None)
    return wording.PRIMER if settings.teaching == "primer" else ""


def _terms(folder: Path, settings: Settings) -> Terms:
    limits = settings.limits
    path = study_file.shared_ceilings_path(folder, settings)
    shared = study_file.load_shared_ceilings(path) if path else None
    capped = limits.max_cost is not None or (shared and shared.max_cost is not None)
    if capped and not all(each.model.prices for each in settings.hops or [settings]):
        raise InputError(
            f"{folder / study_file.STUDY_FILE}: `max_cost` needs prices. "
            "Add [model.prices] with `input` and `output` per million tokens."
        )
    own = Ceilings(limits.max_calls, limits.max_tokens, limits.max_cost)
    return Terms(own, shared, limits.requests_per_minute)


def _routed(plan: Plan, task: PlannedTask) -> PlannedTask:
    def predicted(form: str) -> int:
        return prompts.input_size(plan, prompts.task_prompts(plan, task, form), tokens.pieces)

    return replace(task, route=min(STANDARD_ARMS, key=predicted))


class _TaskPlanner:
    def __init__(self, settings: Settings, tasks: list[Task]) -> None:
        self._settings = settings
        self._inferred = contract.infer(
            turn.expected for task in tasks for turn in task.turns if turn.answer_schema is None
        )
        self.schemas: dict[str, int] = {}

    def plan(self, task: Task) -> PlannedTask:
        where = f"{task.place}: task {task.id!r}"
        if self._settings.hops and len(task.turns) < _MIN_LAB_TURNS:
            raise InputError(
                f"{where} has {len(task.turns)} turn(s), and the Lab's hops need 3 to 10. "
                'Add `turns`, or use tasks = "builtin:handoff".'
            )
        turns = []
        for index, turn in enumerate(task.turns):
            try:
                turns.append(self._plan_turn(turn, f"{self._settings.seed}/{task.id}", index))
            except (ValueError, ValidationError, DecodeError) as error:
                place = f"{where}, turn {index + 1}" if len(task.turns) > 1 else where
                cause = "" if isinstance(error, ValueError) else "Urusilla cannot carry it: "
                raise InputError(f"{place}: {cause}{error}.") from None
        return PlannedTask(task.id, tuple(turns))

    def _plan_turn(self, turn: Turn, exchange: str, index: int) -> PlannedTurn:
        messages = arms.render(turn.brief, exchange, index)
        matching.check(turn, messages)
        if turn.answer_schema is None:
            schema = self._inferred[frozenset(turn.expected)]
        else:
            schema = contract.authored(turn.answer_schema, turn.expected)
        planned = PlannedTurn(
            messages,
            self.schemas.setdefault(schema, len(self.schemas)),
            turn.expected,
            turn.forbidden,
            turn.untyped,
            turn.unordered,
        )
        rules = self._settings.scoring
        if scoring.is_forbidden(turn.expected, planned, rules):
            raise ValueError("its expected answer is also forbidden; change one of them")
        if turn.expected.keys() <= set(rules.ignore_fields):
            raise ValueError("`ignore_fields` leaves nothing to score; keep at least one field")
        return planned
