"""Writes a study from an app's logs."""

import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from urusilla_core.api.from_logs import arms, selection, shipped
from urusilla_core.api.from_logs.arms import NewArm
from urusilla_core.api.from_logs.models import (
    NO_ENDPOINT,
    NO_NAME,
    LoggedModels,
    model_lines,
    price_lines,
)
from urusilla_core.api.from_logs.selection import Chosen, Selection
from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError
from urusilla_core.base.redaction import MASK
from urusilla_core.base.toml_file import table_lines
from urusilla_core.chat import Body, Message, Request
from urusilla_core.chat.billing import Prices
from urusilla_core.formats.registry import AS_IS, NO_FACTS, SHORTEST
from urusilla_core.runtime.calls import UNNAMED, LoggedCall, as_name
from urusilla_core.runtime.masking import masked
from urusilla_core.runtime.policy.settings import NEED_NO_STUDY, PolicySettings
from urusilla_core.study.grading.graders import LOG_GRADERS, LogGrader
from urusilla_core.study.grading.graders.actions import Actions
from urusilla_core.study.settings.scaffold import (
    NewStudy,
    check_is_new,
    study_id,
    template,
    write_new,
)
from urusilla_core.study.settings.study_file import STUDY_FILE, load_settings
from urusilla_core.study.settings.tables import Model
from urusilla_core.study.tasks.rows import read_rows
from urusilla_core.study.tasks.task import MAX_FILE_BYTES, MAX_TASKS, as_answer
from urusilla_core.traffic.audit import Auditor
from urusilla_core.traffic.audit.result import Audit
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.price_list import PriceList
from urusilla_core.traffic.readers import Logs, unanswered_note

TASKS_FILE = "tasks.jsonl"
GUARDS_FILE = "guards.jsonl"
_OBJECTIVE = 'objective = "money"        # decide by the projected bill, with its cache'
_GUARDS = f'guard_tasks = "{GUARDS_FILE}"   # more calls of the rare tools, each tested apart'
_JUDGE = "# It compares prose with the logged reply, once it has passed a test of its own."
_GIVE_TOOLS = (
    "To test the agent's tool calls, give the definitions that the log lacks: --tools FILE"
)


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
    tasks = _tasks(found, Random(wishes.seed))
    if not (rows := [row for row, chosen in tasks if not chosen.is_guard]):
        advice = "Try another `--score`." if wishes.method else "`audit` shows what they hold."
        problem = f"No call in these logs can become a task. {advice}"
        raise InputError("\n  ".join([problem, *_left_out(found)]))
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
    policies = {arm.name: msgspec.convert(arm.settings, PolicySettings) for arm in candidates}
    _note_what_is_cached(tasks, kept.without(found.in_use), policies, logs, meter)
    has_prose = any(found.grader.has_prose(as_answer(row["expected"])) for row, _ in tasks)
    if has_prose and (wishes.tries or wishes.judge):
        judge = models.judge(wishes.judge, partial(_prices_at, prices))
        tables += ["", _JUDGE, *model_lines("judge", judge, models.tables[None])]
    arm_lines = [
        line
        for arm in (*candidates, *tried)
        for line in ("", f"# {arm.note}", *table_lines(arm.settings, f"arms.{arm.name}"))
    ]
    has_arms, lines = formats or candidates or tried, found.grader.settings(rows)
    top = list(lines.top)
    if all(model.prices for model in models.tables.values()):
        top.append(_OBJECTIVE)
    if guards:
        top.append(_GUARDS)
    traffic = _traffic(found, audit, calls, len(rows), wishes, kept)
    settings = template("traffic.toml").substitute(
        id=study_id(folder),
        formats=canonical.toml([AS_IS, *(formats if has_arms else [SHORTEST]), NO_FACTS]),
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
        *_left_out(found),
        *_about_the_logs(logs),
    ]
    if not has_arms:
        notes.append("No change that we know makes these calls cheaper, so expect no saving.")
    if wishes.judge and not has_prose:
        notes.append("No logged reply has prose, so the study needs no judge.")
    notes += [*lines.notes, *_privacy_notes(folder, [*rows, *guards]), *_still_to_set(models)]
    contents = {folder / STUDY_FILE: settings, folder / TASKS_FILE: _checked(_lines(rows))}
    if guards:
        contents[folder / GUARDS_FILE] = _checked(_lines(guards))
    return NewStudy(write_new(contents), notes)


def _note_what_is_cached(
    tasks: list[tuple[Body, Chosen]],
    not_yet_shipped: PolicySettings,
    arms: dict[str, PolicySettings],
    logs: Logs,
    meter: Meter,
) -> None:
    """Where a policy would make the cache hold more than it did in the logs."""
    rows = {chosen.position: row for row, chosen in tasks}
    if not_yet_shipped != PolicySettings():
        for at, held in selection.cached_under(not_yet_shipped, logs, meter, rows).items():
            rows[at]["sent_before"] = held
    for name, arm in arms.items():
        if any(each.move_lines for each in arm.each()):
            moving = arm.only(("move_lines", *NEED_NO_STUDY)).over(not_yet_shipped)
            for at, held in selection.cached_under(moving, logs, meter, rows).items():
                rows[at].setdefault("sent_before_in", {})[name] = held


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
    frameworks = {call.framework or "" for call in calls}
    models = {call.model for call in calls if call.model}
    drawn = sum(not each.is_guard for each in found.chosen)
    bill = shipped.share_of_bill(audit, *found.costs) if found.costs else None
    table = {
        "version": 2,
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


def _still_to_set(models: LoggedModels) -> Iterator[str]:
    tables = models.tables.values()
    if any(each.name == NO_NAME for each in tables):
        yield "These logs name no model. Set `name` under [model] to the one they came from."
    if any(each.base_url == NO_ENDPOINT for each in tables):
        yield "These logs name no endpoint. Set `base_url` and `api_key_env` in study.toml."
    if hosts := {
        urlsplit(e.base_url).netloc
        for e in tables
        if not e.api_key_env and e.base_url != NO_ENDPOINT
    }:
        yield f"Calls will go to {', '.join(sorted(hosts))}. For a key, set `api_key_env`."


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
    new, drawn = [], _tasks(found, Random(seed))
    kept = settings.traffic.shipped or PolicySettings()
    _note_what_is_cached(drawn, kept.without(found.in_use), settings.arms, logs, meter)
    for row, chosen in drawn:
        model = chosen.call.model or ""
        if table := tables.get((row.get("agent"), model)) or tables.get((None, model)):
            row["model"] = table
        if row["id"] not in ids:
            new.append(row)
    if not new:
        problem = f"These logs hold no further {grader.source} that can become a task. Record more."
        raise InputError("\n  ".join([problem, *_left_out(found)]))
    files.write(path, _checked(files.read_text(path).rstrip("\n") + "\n" + _lines(new)))
    unseen = {row.get("conversation", row["id"]) for row in new} - {t.conversation for t in tasks}
    notes = [
        f"Added {len(new):,} task(s) to the {len(tasks):,} that the study had.",
        f"They bring {len(unseen):,} new conversation(s), which count for more than new calls.",
        *_left_out(found),
        *_about_the_logs(logs),
    ]
    if settings.task_count:
        notes.append("Raise `task_count` in study.toml, or they will not run.")
    return NewStudy([path], [*notes, *_privacy_notes(folder, new)])


def _lines(rows: list[Body]) -> str:
    return "".join(canonical.minified(row) + "\n" for row in rows)


def _checked(text: str) -> str:
    if len(text.encode()) > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES // files.MIB
        raise InputError(f"These tasks would take over {limit} MiB. Ask for fewer.")
    return text


def _left_out(found: Selection) -> Iterator[str]:
    for reason, count in found.left_out.items():
        yield f"Left out: {count:,} call(s) that {reason}."
    if found.lacks_definitions:
        yield _GIVE_TOOLS


def _about_the_logs(logs: Logs) -> Iterator[str]:
    for source in logs.sources.values():
        if "system prompts" in source.lacks:
            yield f"These logs lack {', '.join(source.lacks)}, so the tasks do too."
        if source.unanswered:
            yield unanswered_note(source)
    yield from logs.warnings()
    yield from logs.skipped_lines()


def _privacy_notes(folder: Path, rows: list[Body]) -> Iterator[str]:
    yield (
        f"{folder} now holds your app's traffic. Credentials were masked, but personal data was "
        "not, so share it only where you would share the logs."
    )
    if count := sum(MASK in canonical.minified(row) for row in rows):
        yield f"{count:,} task(s) hold {MASK} for what looked like a credential, unlike your app."


def _tasks(found: Selection, rng: Random) -> list[tuple[Body, Chosen]]:
    grader = found.grader
    rows: dict[str, tuple[Body, Chosen]] = {}
    labels: dict[int, str] = {}
    for chosen in sorted(found.chosen, key=lambda each: each.is_guard):
        call, conversation, sent_before, label, *_ = chosen
        answer = grader.task_fields(call.request, call.response.message, rng)
        asked = grader.call_fields(call.request)
        if not canonical.is_json([answer, asked]):
            found.left_out["hold a value that JSON cannot, or are nested too deeply"] += 1
            continue
        # An id from the content stays the same when the log grows.
        digest = canonical.short(
            canonical.digest(asked if "tools" in asked else asked["messages"])
        )[:8]
        row: Body = {"id": f"call-{digest}"}
        if not answer or row["id"] in rows:
            found.left_out["gave nothing to ask about"] += 1
            continue
        if grader.sends_whole_call:
            row["conversation"] = labels.setdefault(conversation, label or f"conversation-{digest}")
        if sent_before is not None:
            row["sent_before"] = sent_before
        if call.agent != UNNAMED:
            row["agent"] = call.agent
        rows[row["id"]] = row | answer | asked, chosen
    return list(rows.values())
