"""Writes a study from an app's logs."""

import shlex
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import msgspec

from urusilla_core.analysis.safeguards import MOST_UNJUDGED
from urusilla_core.api.from_logs import arms, selection, shipped
from urusilla_core.api.from_logs.arms import NewArm
from urusilla_core.api.from_logs.models import (
    LoggedModels,
    judge_lines,
    price_lines,
)
from urusilla_core.api.from_logs.notes import left_out_notes, log_notes, privacy_notes, still_to_set
from urusilla_core.api.from_logs.rows import (
    as_lines,
    note_the_cache,
    task_rows,
    within_the_limit,
)
from urusilla_core.api.from_logs.selection import Selection
from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.base.masking import masked
from urusilla_core.base.toml_file import table_lines
from urusilla_core.chat import Body, Message, Request
from urusilla_core.chat.billing import Prices
from urusilla_core.formats.registry import AS_IS, NO_FACTS, SHORTEST
from urusilla_core.runtime.calls import UNNAMED, LoggedCall, as_name
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study import controls
from urusilla_core.study.grading.graders import LOG_GRADERS, LogGrader
from urusilla_core.study.grading.graders.actions import Actions
from urusilla_core.study.settings.scaffold import (
    NewStudy,
    check_is_new,
    study_id,
    template,
    write_new,
)
from urusilla_core.study.settings.study_file import STUDY_FILE
from urusilla_core.study.settings.tables import Model
from urusilla_core.study.tasks.task import MAX_TASKS, as_answer
from urusilla_core.traffic.audit import Auditor
from urusilla_core.traffic.audit.result import Audit
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.price_list import PriceList
from urusilla_core.traffic.readers import Logs

TASKS_FILE = "tasks.jsonl"
GUARDS_FILE = "guards.jsonl"
_OBJECTIVE = 'objective = "money"        # decide by the projected bill, with its cache'
_GUARDS = f'guard_tasks = "{GUARDS_FILE}"   # more calls of the rare tools, each tested apart'
_JUDGE = "# It compares prose with the logged reply, once it has passed a test of its own."


class Wishes(NamedTuple):
    """What `init --from` was asked for."""

    most: int
    seed: int = 0
    agent: str | None = None
    method: str | None = None
    try_model: str | None = None
    try_effort: str | None = None
    judge: str | None = None

    @property
    def tries(self) -> bool:
        return bool(self.try_model or self.try_effort)


def _grader_for(wishes: Wishes) -> LogGrader | None:
    if wishes.method not in (None, *LOG_GRADERS):
        raise InputError(f"--score takes one of: {', '.join(LOG_GRADERS)}.")
    if not (wishes.tries or wishes.judge):
        return LOG_GRADERS.get(wishes.method or "")
    if wishes.method not in (None, Actions.method):
        raise InputError("--try-model, --try-effort and --judge need whole replies. Drop --score.")
    return LOG_GRADERS[Actions.method]


def scaffold_from_traffic(folder: Path, logs: Logs, wishes: Wishes, prices: PriceList) -> NewStudy:
    grader, meter = _grader_for(wishes), Meter()
    if not (type(wishes.most) is int and 1 <= wishes.most <= MAX_TASKS):
        raise InputError(f"Ask for 1 to {MAX_TASKS:,} tasks.")
    for name in (STUDY_FILE, TASKS_FILE, GUARDS_FILE):
        check_is_new(folder / name)
    auditor = Auditor(logs, meter, prices)
    found = selection.select(logs, meter, auditor, wishes.agent, grader, wishes.most, wishes.seed)
    tasks = task_rows(found, Random(wishes.seed))
    if not (rows := [row for row, chosen in tasks if not chosen.is_guard]):
        advice = "Try another `--score`." if wishes.method else "`audit` shows what they hold."
        problem = f"No call in these logs can become a task. {advice}"
        raise InputError("\n  ".join([problem, *left_out_notes(found)]))
    guards = [row for row, chosen in tasks if chosen.is_guard]
    audit, calls = auditor.result(), [chosen.call for _, chosen in tasks]

    def reply_tokens(call: LoggedCall) -> int:
        reply = call.response
        return reply.usage.completion or meter.message(reply.message or Message("")).tokens

    models = LoggedModels(calls, prices, reply_tokens, wishes.try_model)
    for row, chosen in tasks:
        if table := models.id_of(chosen.call):
            row["model"] = table
    formats, candidates = list[str](), list[NewArm]()
    if not wishes.tries:
        formats, candidates = arms.from_audit(audit, rows, found.grader)
    tried, tables = _tried(wishes, calls, models, prices)
    kept = shipped.to_ship(audit, found.in_use, wishes.agent)
    has_arms = bool(formats or candidates or tried)
    formats = formats if has_arms else [SHORTEST]
    tested = {
        arm.name: msgspec.convert(arm.settings, PolicySettings) for arm in (*candidates, *tried)
    }
    note_the_cache(tasks, kept.without(found.in_use), arms.policies(formats, tested), logs, meter)
    prose = [found.grader.has_prose(as_answer(row["expected"])) for row in (*rows, *guards)]
    has_prose = any(prose)
    loses_something = any(each.losses() for each in tested.values())
    is_much_prose = 100 * sum(prose[: len(rows)]) > MOST_UNJUDGED * len(rows)
    if has_prose and (wishes.tries or wishes.judge or (loses_something and is_much_prose)):
        judge = models.judge(wishes.judge, partial(_prices_at, prices))
        tables += ["", _JUDGE, *judge_lines(judge, models.tables[None])]
    arm_lines = [
        line
        for arm in (*candidates, *tried)
        for line in ("", f"# {arm.note}", *table_lines(arm.settings, f"arms.{arm.name}"))
    ]
    lines = found.grader.settings(rows)
    top = list(lines.top)
    if all(model.prices for model in models.tables.values()):
        top.append(_OBJECTIVE)
    if guards:
        top.append(_GUARDS)
    traffic = _traffic(found, audit, calls, len(rows), wishes, kept)
    requests = [call.request for call in calls]
    has_control = not found.grader.sends_whole_call or controls.can_bite(requests)
    formats = [AS_IS, *formats, *([NO_FACTS] if has_control else [])]
    settings = template("traffic.toml").substitute(
        id=study_id(folder),
        formats=canonical.toml(formats),
        seed=wishes.seed,
        top="\n".join(top),
        tables="\n".join([*arm_lines, *models.lines(), *tables]),
        scoring="\n".join(lines.scoring),
        traffic="\n".join(table_lines(traffic, "traffic")),
    )
    conversations = len({row.get("conversation", row["id"]) for row in rows})
    more = f" {len(guards):,} more test the rare tools and agents." if guards else ""
    notes = [
        f"{len(rows):,} task(s), from {conversations:,} conversation(s).{more}",
        found.grader.introduction,
        *left_out_notes(found),
        *log_notes(logs),
    ]
    if not has_arms:
        notes.append("No change that we know makes these calls cheaper, so expect no saving.")
    if wishes.judge and not has_prose:
        notes.append("No logged reply has prose, so the study needs no judge.")
    notes += [*lines.notes, *privacy_notes(folder, [*rows, *guards]), *still_to_set(models)]
    contents = {
        folder / STUDY_FILE: settings,
        folder / TASKS_FILE: within_the_limit(as_lines(rows)),
    }
    if guards:
        contents[folder / GUARDS_FILE] = within_the_limit(as_lines(guards))
    return NewStudy(write_new(contents), notes)


def _prices_at(prices: PriceList, name: str, like: Model) -> Prices | None:
    """Of another model at the same endpoint. A price for all is that of the logged models."""
    call = LoggedCall(Request(model=name), endpoint=like.base_url)
    listed = None if prices.name_for(call) else PriceList().prices_for(call)
    return listed or prices.prices_for(call)


def _tried(
    wishes: Wishes, calls: list[LoggedCall], models: LoggedModels, prices: PriceList
) -> tuple[list[NewArm], list[str]]:
    """The arms that were asked for, and the lines of their prices."""
    tried, lines = [], []
    if name := wishes.try_model:
        own = _prices_at(prices, name, models.tables[None])
        unpriced = [each.name for each in models.tables.values() if not each.prices]
        if unpriced or not own:
            model = unpriced[0] if unpriced else name
            raise InputError(
                f"A choice between models is one of money, and {model} has no list price. Add "
                f"--price {shlex.quote(f'{model}:input=IN,cached_input=CACHED,output=OUT')}"
            )
        tried.append(arms.another_model(name, own, calls, models))
        lines = ["", *price_lines(f"prices.{canonical.toml(name)}", own)]
    if wishes.try_effort:
        tried.append(arms.another_effort(wishes.try_effort, calls, models))
    return tried, lines


def _traffic(
    found: Selection,
    audit: Audit,
    calls: list[LoggedCall],
    tasks: int,
    wishes: Wishes,
    kept: PolicySettings,
) -> Body:
    frameworks = {call.framework or "" for call in calls} - {"ag2"}  # which has no adapter
    models = {call.model for call in calls if call.model}
    drawn = sum(not each.is_guard for each in found.chosen)
    bill = shipped.share_of_bill(audit, *found.costs) if found.costs else None
    table = {
        "method": found.grader.method,
        "agents": sorted({call.agent for call in calls})[:12],
        "only_agent": None if wishes.agent == UNNAMED else as_name(wishes.agent),
        "framework": frameworks.pop() if len(frameworks) == 1 else "",
        "model": models.pop() if len(models) == 1 else None,
        "logged_tokens": max(found.logged_tokens, 1),
        "covered_tokens": round(found.covered_tokens * tasks / drawn),
        "covered_bill_percent": bill and float(f"{100 * bill * tasks / drawn:.4g}"),
        "calls_per_conversation": float(f"{found.usable_calls / audit.conversations:.4g}"),
        "prose_percent": None if found.grader.sends_whole_call else round(found.prose_percent, 1),
        "shipped": kept.as_data() or None,
        "had_a_policy": found.had_a_policy or None,
    }
    return {name: masked(value) for name, value in table.items() if value is not None}
