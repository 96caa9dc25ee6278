"""A study's settings and tasks as its files give them, before anything is rendered."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.chat import Request
from urusilla_core.study.estimate_file import ESTIMATES_FILE
from urusilla_core.study.grading.graders import LogGrader
from urusilla_core.study.plan import PLAN_FILE, Terms
from urusilla_core.study.receipt import RECEIPT_FILE
from urusilla_core.study.settings import study_file
from urusilla_core.study.settings.tables import Ceilings, Settings
from urusilla_core.study.tasks import families
from urusilla_core.study.tasks.columns import Columns
from urusilla_core.study.tasks.rows import read_rows
from urusilla_core.study.tasks.task import Row, Task, TaskSet
from urusilla_core.study.tasks.task_rows import tasks_from

# These say where something is read from, and what was read is digested instead.
_SOURCES = ("tasks", "task_count", "columns", "capsule", "limits", "guard_tasks")


@dataclass(frozen=True)
class Inputs:
    folder: Path
    settings: Settings
    task_set: TaskSet
    terms: Terms

    def refuse(self, problem: str) -> NoReturn:
        raise InputError(f"{self.folder / study_file.STUDY_FILE}: {problem}") from None

    @property
    def calls(self) -> list[Request]:
        """Of the tasks that bring a request with them."""
        return [task.call for task in self.task_set.with_guards if task.call]

    def sha256(self) -> str:
        """Of all but the terms. Layout, comments and unmapped columns make no difference."""
        settings = self.settings
        # Only a preregistration freezes who ran it: others may say so when they convert.
        skipped = _SOURCES if settings.lab else (*_SOURCES, "operator")
        chosen = {k: v for k, v in without_defaults(settings).items() if k not in skipped}
        budgets = settings.limits.retries, settings.limits.repairs
        digest = hashlib.sha256(canonical.dumps([chosen, budgets]).encode())
        for task in self.task_set.tasks:
            digest.update(canonical.minified(_as_data(task)).encode())
        for task in self.task_set.guards:
            digest.update(canonical.minified(["guard", *_as_data(task)]).encode())
        return f"sha256:{digest.hexdigest()}"


def _as_data(task: Task) -> list[Any]:
    turns, first = msgspec.to_builtins(task.turns), task.turns[0].brief
    if first.call:
        del turns[0]["brief"]["call"]
        turns[0]["brief"] |= first.call_as_data()
    more: list[Any] = [task.conversation, task.sent_before]
    if task.agent or task.model or task.sent_before_in:
        more += [task.agent, task.model, task.sent_before_in]
    if task.cache:
        more += msgspec.to_builtins([task.cache, task.cache_under])
    return [task.id, turns] if more == [None, None] else [task.id, turns, *more]


def without_defaults(value: Any) -> Any:
    """Settings as data, such that one which a later release adds leaves the digest as it was."""
    if isinstance(value, msgspec.Struct):
        return {
            field.name: without_defaults(given)
            for field in msgspec.structs.fields(value)
            if (given := getattr(value, field.name)) != _default_of(field)
        }
    if isinstance(value, dict):  # as pairs, since the order of arms matters
        return [[key, without_defaults(item)] for key, item in value.items()]
    if isinstance(value, tuple):
        return [without_defaults(item) for item in value]
    return msgspec.to_builtins(value)


def _default_of(field: msgspec.structs.FieldInfo) -> Any:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def load(
    folder: Path,
    settings: Settings,
    special_tasks: Callable[[list[Row]], TaskSet | None] = lambda _: None,
) -> Inputs:
    """`special_tasks` may claim a task file that has a shape of its own."""
    _check_inputs_are_not_outputs(folder, settings)
    if settings.has_built_in_tasks:
        count = settings.task_count or families.DEFAULT_COUNT
        tasks = families.generate(settings.tasks.removeprefix("builtin:"), count, settings.seed)
    elif isinstance(settings.grader, LogGrader):
        rows = read_rows(folder / settings.tasks, settings.columns)[: settings.task_count]
        tasks = settings.grader.tasks(rows)
        if settings.guard_tasks:
            guards = settings.grader.tasks(read_rows(folder / settings.guard_tasks, Columns()))
            drawn = {task.id for task in tasks.tasks}  # `init --add` may since have drawn a guard
            tasks = TaskSet(tasks.tasks, guards=[g for g in guards.tasks if g.id not in drawn])
    else:
        rows = read_rows(folder / settings.tasks, settings.columns)
        tasks = special_tasks(rows) or tasks_from(rows[: settings.task_count], settings.columns)
    return Inputs(folder, settings, tasks, terms_of(folder, settings))


def _check_inputs_are_not_outputs(folder: Path, settings: Settings) -> None:
    names = settings.tasks, settings.guard_tasks, settings.capsule, settings.limits.shared
    for name in filter(None, names):
        path = Path(os.path.normpath(folder.absolute() / name))
        is_beside = path.parent == Path(os.path.normpath(folder.absolute()))
        if is_beside and path.name.lower() in (PLAN_FILE, RECEIPT_FILE, ESTIMATES_FILE):
            raise InputError(
                f"{folder / name}: preflight writes a file of that name. Rename yours."
            )


def terms_of(folder: Path, settings: Settings) -> Terms:
    limits = settings.limits
    path = limits.shared_file(folder)
    shared = study_file.load_shared_ceilings(path) if path else None
    capped = limits.max_cost is not None or (shared and shared.max_cost is not None)
    needs_prices = {
        "`max_cost` needs prices for every model. Add [model.prices] with `input` and `output` "
        "per million tokens.": capped,
        'objective = "money" needs prices for every model. Add [model.prices] with `input`, '
        "`cached_input` and `output` per million tokens.": settings.objective == "money",
        "prices are needed for a decision across models, since each counts tokens in its own way. "
        "Give each of the [[models]] its `prices`.": settings.decides_across_models,
    }
    models = [*settings.receivers(), *settings.other_models.values()]
    for problem, applies in needs_prices.items():
        if applies and not all(model.prices for model in models):
            raise InputError(f"{folder / study_file.STUDY_FILE}: {problem}")
    if capped and settings.judge and not settings.judge.prices:
        raise InputError(f"{folder / study_file.STUDY_FILE}: `max_cost` needs [judge.prices].")
    own = Ceilings(limits.max_calls, limits.max_tokens, limits.max_cost)
    return Terms(own, shared, limits.requests_per_minute)
