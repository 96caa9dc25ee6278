"""Writes a study from an app's logs."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from random import Random

from msgspec.structs import asdict

from urusilla_core.api.from_logs import selection
from urusilla_core.api.from_logs.selection import Selection
from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError
from urusilla_core.base.redaction import MASK
from urusilla_core.base.toml_file import table_lines
from urusilla_core.chat import Body, Message
from urusilla_core.chat.billing import Prices
from urusilla_core.chat.types import tool_name
from urusilla_core.formats.registry import AS_IS, NO_FACTS, SHORTEST
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.masking import masked
from urusilla_core.study.grading.graders import LOG_GRADERS, LogGrader
from urusilla_core.study.settings.scaffold import (
    NewStudy,
    check_is_new,
    study_id,
    template,
    write_new,
)
from urusilla_core.study.settings.study_file import STUDY_FILE, load_settings
from urusilla_core.study.tasks.rows import read_rows
from urusilla_core.study.tasks.task import MAX_FILE_BYTES, MAX_TASKS
from urusilla_core.traffic.audit import Auditor
from urusilla_core.traffic.audit.result import Audit
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.price_list import PriceList
from urusilla_core.traffic.readers import Logs, unanswered_note

TASKS_FILE = "tasks.jsonl"
_CANDIDATES = 3
_LEAST_GAIN = 1.0  # points of the input bill, that a lossy arm must add to be worth its calls
_OBJECTIVE = 'objective = "money"        # decide by the projected bill, with its cache'
_NO_PRICES = """# [model.prices]           # per million tokens
# input = 0.15
# output = 0.60"""
_GIVE_TOOLS = (
    "To test the agent's tool calls, give the definitions that the log lacks: --tools FILE"
)


def scaffold_from_traffic(
    folder: Path,
    logs: Logs,
    agent: str | None,
    method: str | None,
    most: int,
    seed: int,
    price_list: PriceList,
) -> NewStudy:
    if method not in (None, *LOG_GRADERS):
        raise InputError(f"--score takes one of: {', '.join(LOG_GRADERS)}.")
    if not (type(most) is int and 1 <= most <= MAX_TASKS):
        raise InputError(f"Ask for 1 to {MAX_TASKS:,} tasks.")
    for name in (STUDY_FILE, TASKS_FILE):
        check_is_new(folder / name)
    meter = Meter()
    auditor = Auditor(logs, meter, price_list)
    found = selection.select(logs, meter, auditor, agent, LOG_GRADERS.get(method or ""), most, seed)
    rows, calls = _tasks(found, Random(seed))
    if not rows:
        advice = "Try another `--score`." if method else "`audit` shows what they hold."
        problem = f"No call in these logs can become a task. {advice}"
        raise InputError("\n  ".join([problem, *_left_out(found)]))
    formats, arms = _arms(audit := auditor.result(), rows, found.grader)
    longest_reply = max(
        call.response.usage.completion or meter.message(call.response.message or Message("")).tokens
        for call in calls
    )
    models = Counter(call.model for call in calls if call.model)
    commonest = max(models, key=models.__getitem__, default=None)
    prices = price_list.prices_for(next(call for call in calls if call.model == commonest))
    frameworks = {call.framework or "" for call in calls}
    model = canonical.toml(masked(commonest or "my-model"))
    lines = found.grader.settings(rows)
    settings = template("traffic.toml").substitute(
        id=study_id(folder),
        formats=canonical.toml([AS_IS, *(formats if formats or arms else [SHORTEST]), NO_FACTS]),
        seed=seed,
        replies="\n".join([*lines.top, _OBJECTIVE] if prices else lines.top),
        prices=_price_lines(prices),
        arms="".join("\n".join(["", *each, ""]) for each in arms),
        model=model,
        logged_model=f"model = {model}\n" if len(models) == 1 else "",
        max_output_tokens=max(2 * longest_reply, 256),
        scoring="\n".join(lines.scoring),
        method=found.grader.method,
        agents=canonical.toml(masked(sorted({call.agent for call in calls})[:12])),
        framework=canonical.toml(masked(frameworks.pop()) if len(frameworks) == 1 else ""),
        calls_per_conversation=f"{found.usable_calls / audit.conversations:.4g}",
        logged_tokens=max(found.logged_tokens, 1),
        covered_tokens=round(found.covered_tokens * len(rows) / len(found.chosen)),
    )
    conversations = len({row.get("conversation", row["id"]) for row in rows})
    notes = [
        f"{len(rows):,} task(s), from {conversations:,} conversation(s).",
        found.grader.introduction,
        *_left_out(found),
        *_about_the_logs(logs),
    ]
    if not (formats or arms):
        notes.append("No change that we know makes these calls cheaper, so expect no saving.")
    if len(models) > 1:
        notes.append(f"The calls went to {len(models)} models. The study uses the commonest.")
    if not models:
        notes.append(
            "These logs name no model. Set `name` under [model] to the one they came from."
        )
    notes += [*lines.notes, *_privacy_notes(folder, rows)]
    contents = {folder / STUDY_FILE: settings, folder / TASKS_FILE: _checked(_lines(rows))}
    return NewStudy(write_new(contents), notes)


def _arms(audit: Audit, rows: list[Body], grader: LogGrader) -> tuple[list[str], list[list[str]]]:
    """The formats to try, which lose nothing, and the tables of the arms that do."""
    formats = [name for name, each in audit.formats.items() if each.input_tokens_saved > 0]
    if not grader.sends_whole_call:
        return formats[:_CANDIDATES], []
    offered = {tool_name(tool) for row in rows for tool in row.get("tools", ())}
    lossless, tables, taken = audit.policies.get(SHORTEST), list[list[str]](), list[float]()
    floor = max(lossless.input_cost_saving_percent, 0) if lossless else 0
    for name, each in audit.policies.items():
        saving = each.input_cost_saving_percent
        is_distinct = all(abs(saving - other) >= _LEAST_GAIN for other in taken)
        is_usable = each.leaves_out and offered >= set(each.settings.get("drop_tools", ()))
        if (
            is_usable
            and is_distinct
            and saving >= floor + _LEAST_GAIN
            and len(tables) < _CANDIDATES - 1
        ):
            note = (
                f"# The audit projects that this cuts the input bill by {saving:.0f}%. It is lossy."
            )
            if lost := each.calls_losing_a_value:
                note += f"\n# {lost:,} logged call(s) used a value that it leaves out."
            tables.append([note, *table_lines(each.settings, f"arms.{name}")])
            taken.append(saving)
    return formats[:1], tables


def _price_lines(prices: Prices | None) -> str:
    if not prices:
        return _NO_PRICES
    given = [
        f"{name} = {amount:f}"
        for name, amount in asdict(prices).items()
        if isinstance(amount, Decimal)
    ]
    return "\n".join(["[model.prices]             # per million tokens", *given])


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
    new = [row for row in _tasks(found, Random(seed))[0] if row["id"] not in ids]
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


def _tasks(found: Selection, rng: Random) -> tuple[list[Body], list[LoggedCall]]:
    grader, calls = found.grader, []
    rows: dict[str, Body] = {}
    labels: dict[int, str] = {}
    for call, conversation, sent_before, label in found.chosen:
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
        rows[row["id"]] = row | answer | asked
        calls.append(call)
    return list(rows.values()), calls
