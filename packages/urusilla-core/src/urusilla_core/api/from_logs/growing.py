"""Adds tasks from more logs to a study that `init --from` wrote."""

from pathlib import Path
from random import Random

from urusilla_core.api.from_logs import arms, selection
from urusilla_core.api.from_logs.notes import left_out_notes, log_notes, privacy_notes
from urusilla_core.api.from_logs.rows import (
    as_lines,
    note_the_cache,
    task_rows,
    within_the_limit,
)
from urusilla_core.base import files
from urusilla_core.base.errors import InputError
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study.grading.graders import LogGrader
from urusilla_core.study.settings.scaffold import NewStudy
from urusilla_core.study.settings.study_file import load_settings
from urusilla_core.study.tasks.rows import read_rows
from urusilla_core.study.tasks.task import MAX_TASKS
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.readers import Logs


def add_tasks(folder: Path, logs: Logs, agent: str | None, most: int, seed: int | None) -> NewStudy:
    """From calls that the study has no task of. Its own tasks stay, corrections and all."""
    settings = load_settings(folder)
    path, grader = folder / settings.tasks, settings.grader
    if not (settings.traffic and isinstance(grader, LogGrader) and path.suffix == ".jsonl"):
        raise InputError(f"{folder} is no study that `init --from` wrote, so --add cannot grow it.")
    if not (type(most) is int and 1 <= most <= MAX_TASKS):
        raise InputError(f"Add 1 to {MAX_TASKS:,} tasks.")
    tasks = grader.tasks(read_rows(path, settings.columns)).tasks
    if agent is None and len(settings.traffic.agents) == 1:
        (agent,) = settings.traffic.agents
    seed = settings.seed if seed is None else seed
    meter, offers = Meter(), [call.tools for task in tasks if (call := task.call)]
    if not logs.tools and offers and offers.count(offers[0]) == len(tasks):
        logs.tools, logs.tools_were_named = offers[0], False  # so --tools need not be given again
    found = selection.select(logs, meter, None, agent, grader, most, seed, tasks)
    ids = {task.id for task in tasks}
    tables = {
        (task.agent, settings.other_models[task.model].name): task.model
        for task in tasks
        if task.model in settings.other_models and task.model
    }
    tables |= {
        (None, model.name): name
        for name, model in settings.other_models.items()
        if model.name != settings.model.name
    }
    new, drawn = [], task_rows(found, Random(seed))
    kept = settings.traffic.shipped or PolicySettings()
    note_the_cache(
        drawn,
        kept.without(found.in_use),
        arms.policies(settings.formats or (), settings.arms),
        logs,
        meter,
    )
    for row, chosen in drawn:
        model = chosen.call.model or ""
        if table := tables.get((row.get("agent"), model)) or tables.get((None, model)):
            row["model"] = table
        if row["id"] not in ids:
            new.append(row)
    if not new:
        problem = f"These logs hold no further {grader.source} that can become a task. Record more."
        raise InputError("\n  ".join([problem, *left_out_notes(found)]))
    text = within_the_limit(files.read_text(path).rstrip("\n") + "\n" + as_lines(new))
    files.write(path, text, is_private=False)  # its mode is the user's own by now
    unseen = {row.get("conversation", row["id"]) for row in new} - {t.conversation for t in tasks}
    notes = [
        f"Added {len(new):,} task(s) to the {len(tasks):,} that the study had.",
        f"They bring {len(unseen):,} new conversation(s), which count for more than new calls.",
        *left_out_notes(found),
        *log_notes(logs),
    ]
    if settings.task_count:
        notes.append("Raise `task_count` in study.toml, or they will not run.")
    return NewStudy([path], [*notes, *privacy_notes(folder, new)])
