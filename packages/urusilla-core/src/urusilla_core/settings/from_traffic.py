"""Writes a study from an app's logs."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Any

from urusilla_core import canonical, files
from urusilla_core.errors import InputError
from urusilla_core.formats.registry import AS_IS, NO_FACTS
from urusilla_core.redaction import MASK
from urusilla_core.scoring import contract
from urusilla_core.settings.scaffold import NewStudy, check_is_new, study_id, template, write_new
from urusilla_core.settings.study_file import STUDY_FILE, load_settings
from urusilla_core.tasks.files.rows import read_rows
from urusilla_core.tasks.logged_tasks import logged_tasks
from urusilla_core.tasks.task import MAX_TASKS
from urusilla_core.traffic import selection
from urusilla_core.traffic.audit import Auditor
from urusilla_core.traffic.calls import LoggedCall
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.questions import question_about
from urusilla_core.traffic.readers import Logs
from urusilla_core.traffic.recording import masked
from urusilla_core.traffic.selection import Method, Selection

TASKS_FILE = "tasks.jsonl"
_CANDIDATES = 3
_FREE_TEXT_WORDS = 8
_MAY_BE_CONSTRAINED = (
    "These logs do not say whether your app asks the provider for structured output. If it does, "
    "set constrained_output = true in study.toml before you run it."
)
_METHODS = {
    "replay": "Each task replays a logged call, and is scored by agreement with the logged reply. "
    "Agreement is not correctness, and it favours as-is.",
    "questions": "Each task is a logged call followed by a generated question about its data, with "
    "a computed answer. That tests reading the data, and not your agent's own job.",
}


def scaffold_from_traffic(
    folder: Path,
    paths: Iterable[Path],
    agent: str | None,
    method: Method | None,
    most: int,
    seed: int,
) -> NewStudy:
    if method not in (None, *_METHODS) or not (type(most) is int and 1 <= most <= MAX_TASKS):
        raise InputError(f"Score by replay or questions, and ask for 1 to {MAX_TASKS:,} tasks.")
    for name in (STUDY_FILE, TASKS_FILE):
        check_is_new(folder / name)
    logs, meter = Logs(list(paths)), Meter()
    chosen = selection.select(logs, meter, agent, method, most, seed)
    rows, calls = _tasks(chosen, Random(seed))
    left_out = _left_out(chosen)
    if not rows:
        advice = (
            "Try `--score questions`." if method == "replay" else "`audit` shows what they hold."
        )
        raise InputError(
            "\n  ".join([f"No call in these logs can become a task. {advice}", *left_out])
        )

    auditor = Auditor(meter)
    for call in calls:
        auditor.add(call)
    savings = auditor.result(logs).formats
    best = [name for name in savings if savings[name].input_tokens_saved > 0][:_CANDIDATES]
    ignored = _free_text_fields(rows) if chosen.method == "replay" else []
    is_constrained = chosen.method == "replay" and all("answer_schema" in row for row in rows)
    longest_reply = max(
        call.completion_tokens or meter.call(call).parts["replies"] for call in calls
    )
    models = Counter(call.model for call in calls if call.model)
    frameworks = {call.framework for call in calls}
    settings = template("traffic.toml").substitute(
        id=study_id(folder),
        formats=json.dumps([AS_IS, *(best or list(savings)[:1]), NO_FACTS]),
        seed=seed,
        replies='contract = "example"'
        if chosen.method == "questions"
        else "constrained_output = true   # as in the log"
        if is_constrained
        else "# constrained_output = true   # if your app asks the provider for structured output",
        model=_toml(masked(max(models, key=models.__getitem__, default="my-model"))),
        max_output_tokens=max(2 * longest_reply, 256),
        scoring=f"ignore_fields = {_toml(ignored)}   # free text, which no rerun repeats"
        if ignored
        else f"unordered_lists = {_toml(chosen.method == 'questions')}",
        method=chosen.method,
        agents=_toml(masked(sorted({call.agent for call in calls})[:12])),
        framework=_toml(
            frameworks.pop() if frameworks <= {"autogen", "camel"} and len(frameworks) == 1 else ""
        ),
        logged_tokens=chosen.logged_tokens,
        covered_tokens=round(chosen.covered_tokens * len(rows) / len(chosen.calls)),
    )
    may_be_constrained = chosen.method == "replay" and any(
        call.framework != "camel"
        and isinstance(row["expected"], dict)
        and "answer_schema" not in row
        for call, row in zip(calls, rows, strict=True)
    )
    notes = [
        f"{len(rows):,} task(s), from {chosen.conversations:,} conversation(s).",
        _METHODS[chosen.method],
        *left_out,
        *(
            f"These logs lack {', '.join(s.lacks)}, so the tasks do too."
            for s in logs.sources.values()
            if "system prompts" in s.lacks
        ),
        *logs.skipped_lines(),
        *["No format makes these calls shorter, so expect no saving."] * (not best),
        *[f"The calls went to {len(models)} models. The study uses the commonest."]
        * (len(models) > 1),
        *[f"Not compared, as free text: {', '.join(ignored)}."] * bool(ignored),
        *[_MAY_BE_CONSTRAINED] * may_be_constrained,
        *_privacy_notes(folder, rows),
    ]
    return NewStudy(
        write_new({folder / STUDY_FILE: settings, folder / TASKS_FILE: _lines(rows)}), notes
    )


def add_tasks(
    folder: Path, paths: Iterable[Path], agent: str | None, most: int, seed: int | None
) -> NewStudy:
    """From conversations that the study has no task of. Its own tasks stay, corrections and all."""
    settings = load_settings(folder)
    path = folder / settings.tasks
    if not (settings.traffic and path.suffix == ".jsonl"):
        raise InputError(f"{folder} is no study that `init --from` wrote, so --add cannot grow it.")
    if not (type(most) is int and 1 <= most <= MAX_TASKS):
        raise InputError(f"Add 1 to {MAX_TASKS:,} tasks.")
    method, agents = settings.traffic.method, settings.traffic.agents
    rows = read_rows(path, settings.columns)
    tasks = logged_tasks(rows, with_questions=method == "questions").tasks
    taken = [LoggedCall(task.turns[0].brief.history) for task in tasks]
    if agent is None and len(agents) == 1:
        (agent,) = agents
    logs, seed = Logs(list(paths)), settings.seed if seed is None else seed
    chosen = selection.select(logs, Meter(), agent, method, most, seed, taken)
    ids = {task.id for task in tasks}
    new = [row for row in _tasks(chosen, Random(seed))[0] if row["id"] not in ids]
    if not new:
        problem = "These logs hold no further conversation that can become a task. Record more."
        raise InputError("\n  ".join([problem, *_left_out(chosen)]))
    files.write(path, files.read_text(path).rstrip("\n") + "\n" + _lines(new))
    notes = [
        f"Added {len(new):,} task(s) to the {len(tasks):,} that the study had.",
        *_left_out(chosen),
        *logs.skipped_lines(),
        *["Raise `task_count` in study.toml, or they will not run."] * bool(settings.task_count),
        *_privacy_notes(folder, new),
    ]
    return NewStudy([path], notes)


def _lines(rows: list[dict[str, Any]]) -> str:
    return "".join(canonical.minified(row) + "\n" for row in rows)


def _left_out(chosen: Selection) -> list[str]:
    return [f"Left out: {n:,} call(s) that {reason}." for reason, n in chosen.left_out.items()]


def _privacy_notes(folder: Path, rows: list[dict[str, Any]]) -> Iterator[str]:
    yield (
        f"{folder} now holds your app's traffic. Credentials were masked, but personal data was "
        "not, so share it only where you would share the logs."
    )
    if count := sum(MASK in canonical.minified(row) for row in rows):
        yield f"{count:,} task(s) hold {MASK} for what looked like a credential, unlike your app."


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "")


def _tasks(chosen: Selection, rng: Random) -> tuple[list[dict[str, Any]], list[LoggedCall]]:
    rows: dict[str, dict[str, Any]] = {}
    calls = []
    for call in chosen.calls:
        call.messages, call.reply = masked(call.messages), masked(call.reply)
        row = _replay(call) if chosen.method == "replay" else _question(call, rng)
        # An id from the content stays the same when the log grows.
        name = f"call-{canonical.short(canonical.digest(call.messages))[:8]}"
        if row and name not in rows:
            rows[name] = {"id": name, **row, "messages": call.messages}
            calls.append(call)
        else:
            chosen.left_out["gave nothing to ask about"] += 1
    return list(rows.values()), calls


def _replay(call: LoggedCall) -> dict[str, Any] | None:
    if not (answer := selection.logged_answer(call)) or selection.last_payload(call) is None:
        return None
    plain = (
        answer["answer"]
        if list(answer) == ["answer"] and not isinstance(answer["answer"], dict)
        else answer
    )
    asked = (
        call.response_format.get("json_schema") if isinstance(call.response_format, dict) else None
    )
    schema = masked(asked.get("schema")) if isinstance(asked, dict) else None
    has_schema = isinstance(schema, dict) and contract.fits(schema, answer)
    return {"expected": plain, "logged_reply": plain} | (
        {"answer_schema": schema} if has_schema else {}
    )


def _question(call: LoggedCall, rng: Random) -> dict[str, Any] | None:
    found = selection.last_payload(call)
    question = found and question_about(*found, rng)
    return {"instruction": question.text, "expected": question.expected} if question else None


def _free_text_fields(rows: list[dict[str, Any]]) -> list[str]:
    """Unless that would leave some answer with nothing to compare."""
    answers = [row["expected"] for row in rows if isinstance(row["expected"], dict)]
    wordy = {
        name
        for node, _ in canonical.walk(answers)
        if isinstance(node, dict)
        for name, value in node.items()
        if isinstance(value, str) and len(value.split()) > _FREE_TEXT_WORDS
    } - {"answer"}
    return sorted(wordy) if all(answer.keys() - wordy for answer in answers) else []
